"""A complete Drone: a model, tools that never run twice, token refresh and cancel.

`python -m examples.drone` runs it with the stand-ins in examples/stand_ins.py.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

from hived_memory import Event, RunMemory

Message = dict[str, Any]
Model = Callable[[list[Message]], Message]


class Keeper(Protocol):
    """hiveD's Drone and Tool Broker services, as far as this Drone uses them."""

    def heartbeat(self, step: int, checkpoint_ref: str) -> dict[str, Any]: ...

    def call_tool(self, step: int, call_id: str, name: str, arguments: dict[str, Any]) -> str:
        """Runs the Tool once per (run, step, call id), and replays its result after that."""


@dataclass
class State:
    messages: list[Message] = field(default_factory=list)
    answer: str | None = None


def run(bootstrap: dict[str, Any], task: str, model: Model, keeper: Keeper) -> str | None:
    """The answer, or None if the Run was cancelled.

    A StaleAttemptError is left to end the process: another Cell has the Run by then.
    """
    with RunMemory.from_bootstrap(bootstrap) as memory:
        resumed = memory.resume(State)
        state = resumed.state or State([{"role": "user", "content": task}])
        step = resumed.step
        # A reply that an earlier attempt saved but did not finish acting on.
        reply = next((each.payload for each in resumed.events if each.type == "model_reply"), None)

        while state.answer is None:
            step += 1
            if reply is None:
                reply = model(state.messages)
                # Saved before any Tool runs: asking again would give new call ids, and the Tool
                # Broker would take them for new calls.
                memory.transcript.append(Event("model_reply", reply, role="assistant"))
            results = [
                {"role": "tool", "id": call["id"], "content": _call(keeper, step, call)}
                for call in reply["calls"]
            ]
            state.messages += [reply, *results]
            state.answer = None if results else reply["content"]
            ref = memory.commit(
                state, [Event("tool_result", each, role="tool") for each in results]
            )
            reply = None

            beat = keeper.heartbeat(step, ref)
            memory.refresh(beat.get("memoryToken"))
            if "CONTROL_SIGNAL_CANCEL" in beat.get("signals", []):
                break
        return state.answer


def _call(keeper: Keeper, step: int, call: Message) -> str:
    return keeper.call_tool(step, call["id"], call["name"], call["arguments"])


if __name__ == "__main__":
    from examples.stand_ins import TASK, LocalKeeper, scripted_model
    from hived_memory.testing import Hive

    with Hive() as hive:
        response = hive.bootstrap()
        print(run(response, TASK, scripted_model, LocalKeeper(hive, response)))
