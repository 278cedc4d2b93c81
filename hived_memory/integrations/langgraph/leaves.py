"""LangGraph's serializer, made to refuse a type that is not on its allow-list.

Left to itself it saves such a value, and later loads the bare fields in its place.
"""

from contextvars import ContextVar
from typing import Any

from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.event_hooks import SerdeEvent, register_serde_event_listener

from hived_memory.errors import InvalidInputError
from hived_memory.integrations.langgraph.records import Leaf

_blocked: ContextVar[list[tuple[str, str]]] = ContextVar("blocked")


def dump(serde: SerializerProtocol, value: object) -> Leaf:
    encoding, data = serde.dumps_typed(value)
    return Leaf(encoding, bytes(data))


def load(serde: SerializerProtocol, leaf: Leaf) -> Any:
    blocked: list[tuple[str, str]] = []
    token = _blocked.set(blocked)
    try:
        value = serde.loads_typed((leaf.encoding, leaf.data))
    finally:
        _blocked.reset(token)
    if blocked:
        raise InvalidInputError(
            "the graph's state holds a type that is not on LangGraph's allow-list, and would not "
            "come back as itself; if you trust it, pass HivedSaver "
            f"serde=JsonPlusSerializer(allowed_msgpack_modules={sorted(set(blocked))!r:.400})"
        )
    return value


def _note(event: SerdeEvent) -> None:
    if event["kind"].endswith("_blocked") and (blocked := _blocked.get(None)) is not None:
        blocked.append((event["module"], event["name"]))


register_serde_event_listener(_note)
