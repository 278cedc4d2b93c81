"""States of objects against plain data and pydantic, and plain payloads against JSON."""

import asyncio
import dataclasses
import time
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from itertools import count
from typing import Any

import msgspec
import pydantic

from benchmarks.harness import Interface, done, message, race, report, servers
from benchmarks.shapes import Conversation, Message
from hived_memory.codec import payloads

COUNT, SIZE = 1000, 1000


class MessageModel(pydantic.BaseModel):
    id: int
    role: str
    content: str


class ConversationModel(pydantic.BaseModel):
    messages: list[MessageModel]


@dataclasses.dataclass(frozen=True)
class Shape:
    name: str
    kind: type | None
    make_state: Callable[..., Any]
    make_message: Callable[..., Any]

    def start(self) -> tuple[Any, Callable[[], None]]:
        """1 MB of messages, and what adds one."""
        numbers = count(COUNT)
        state = self.make_state(messages=[])
        messages = state.messages if self.kind else state["messages"]
        messages += (self.make_message(**message(n, SIZE)) for n in range(COUNT))
        return state, lambda: messages.append(self.make_message(**message(next(numbers), 50)))


PLAIN = Shape("plain data", None, dict, dict)
SHAPES = (
    Shape("pydantic models", ConversationModel, ConversationModel, MessageModel),
    Shape("dataclasses", Conversation, Conversation, Message),
    Shape("one datetime", None, partial(dict, at=datetime(2020, 1, 2, tzinfo=UTC)), dict),
)


async def compare_states(interface: Interface, shape: Shape) -> None:
    (state, grow), (plain, grow_plain) = shape.start(), PLAIN.start()

    def pause(grow: Callable[[], None]) -> Any:
        """The other side's background work ends meanwhile."""
        grow()
        return (asyncio.sleep if interface.is_async else time.sleep)(0.002)

    async with interface.open() as (memory, baseline):
        other = memory.journal("plain")
        await done(memory.resume(shape.kind))
        await done(other.resume())
        _, ours, _, theirs = await race(
            20,
            *(partial(pause, grow), partial(memory.commit, state)),
            *(partial(pause, grow_plain), partial(other.commit, plain)),
        )
        report(f"{interface.name}: commit, {shape.name}", ours, theirs, at_most=2)

        async def get_and_validate() -> Any:
            return ConversationModel.model_validate_json((await done(baseline.get("state"))).value)

        await done(baseline.put_state(plain))
        assert (await done(memory.resume(shape.kind))).state == state
        validate = partial(ConversationModel.model_validate_json, msgspec.json.encode(plain))
        ours, theirs, alone = await race(
            20, partial(memory.resume, shape.kind), get_and_validate, validate
        )
        report(f"{interface.name}: resume, {shape.name}", ours, theirs, at_most=1.5)
        report("  against validating, with no Get", ours, alone)


def checked_json(payload: Any) -> bytes:
    """The least that tells whether JSON changed a payload. Release 0.1.0 did this and more."""
    encoded = msgspec.json.encode(payload)
    assert msgspec.json.decode(encoded) == payload
    return encoded


async def compare_payloads() -> None:
    plain = {
        "a tool call": {"name": "search", "args": {"query": "bees", "limit": 3}},
        "100 KB of messages": [message(n, SIZE) for n in range(100)],
        "100 KB of rows": [{"id": n, "score": n / 7, "tags": ["a", "b"]} for n in range(2000)],
        "an embedding": [n / 7 for n in range(1536)],
    }
    for name, payload in plain.items():
        ours, theirs = await race(
            200, partial(payloads.encode, payload, "payload"), partial(checked_json, payload)
        )
        report(f"payload: {name}", ours, theirs)


def main() -> None:
    with servers() as running:
        for interface in running.all:
            for shape in SHAPES:
                asyncio.run(compare_states(interface, shape))
    asyncio.run(compare_payloads())
