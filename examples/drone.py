"""A complete Drone: a model and tools that are not paid for twice, token refresh and cancel.

`python -m examples.drone` runs it with the stand-ins in examples/stand_ins.py.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from hived_memory import RunMemory

Message = dict[str, Any]
Model = Callable[[list[Message]], Message]
Pay = Callable[[int, str], str]
"""Takes an invoice and an idempotency key, as a payment service does."""
Heartbeat = Callable[[int, str], dict[str, Any]]
"""Reports a step and its checkpoint to hiveD's Keeper, and returns the HeartbeatResponse."""


@dataclass
class State:
    messages: list[Message] = field(default_factory=list)
    answer: str | None = None


def run(
    bootstrap: dict[str, Any], task: str, model: Model, pay: Pay, heartbeat: Heartbeat
) -> str | None:
    """The answer, or None if the Run was cancelled.

    A StaleAttemptError is left to end the process: another Cell has the Run by then.
    """
    with RunMemory.from_bootstrap(bootstrap) as memory:
        resumed = memory.resume(State)
        state = resumed.state or State([{"role": "user", "content": task}])
        step = resumed.step

        while state.answer is None:
            # After a kill, the reply comes from the journal, with the same ids for its tool calls.
            reply = memory.call("model", model, state.messages)
            state.messages.append(reply)
            for tool in reply["calls"]:
                # The key covers a kill between the payment and its record.
                key = memory.idempotency_key(tool["id"])
                receipt = memory.call(tool["id"], pay, tool["invoice"], key)
                state.messages.append({"role": "tool", "id": tool["id"], "content": receipt})
            state.answer = None if reply["calls"] else reply["content"]

            beat = heartbeat(step := step + 1, memory.commit(state))
            memory.refresh(beat.get("memoryToken"))
            if "CONTROL_SIGNAL_CANCEL" in beat.get("signals", []):
                break
        return state.answer


if __name__ == "__main__":
    from examples.stand_ins import TASK, Bank, heartbeat_of, scripted_model
    from hived_memory.testing import Hive

    with Hive() as hive:
        response = hive.bootstrap()
        print(run(response, TASK, scripted_model, Bank().pay, heartbeat_of(hive, response)))
