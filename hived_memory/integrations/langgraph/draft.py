"""What a thread's next commit adds: checkpoints, writes, and new messages for the transcript."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from operator import is_
from typing import Any

from langchain_core.messages import RemoveMessage
from langgraph.checkpoint.base import WRITES_IDX_MAP, Checkpoint, CheckpointMetadata
from langgraph.constants import START
from langgraph.types import Overwrite
from msgspec.structs import replace

from hived_memory.errors import InvalidInputError
from hived_memory.integrations.langgraph.index import Index, Place, digest, refs_in
from hived_memory.integrations.langgraph.leaves import Leaves
from hived_memory.integrations.langgraph.records import Entry, Record, Saved, Write
from hived_memory.integrations.langgraph.values import DeltaSnapshot, Values, is_message
from hived_memory.types import Event

_ROLES = {"human": "user", "ai": "assistant"}
_SHOWN = ("name", "tool_calls", "invalid_tool_calls", "tool_call_id", "status", "usage_metadata")


class Draft:
    """A method that raises adds no record, or a task would look finished with half its writes."""

    def __init__(self, index: Index, *, tells: bool) -> None:
        self.index = index
        self.values = Values(index.parts, index.title.next_ref)
        self._tells = tells
        self._records: list[Record] = []
        self._events: dict[int, Event] = {}
        self._last_seen: dict[str | None, list[Any]] = {}

    @property
    def has_records(self) -> bool:
        return bool(self._records)

    def put(
        self,
        leaves: Leaves,
        parent: tuple[str, str | None],
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
    ) -> None:
        # Every channel, not only those with new versions: a change in place moves no version.
        values = checkpoint["channel_values"]
        channels = dict(zip(values, self.values.store(leaves, [*values.items()]), strict=True))
        body, described = leaves.dump_each([{**checkpoint, "channel_values": {}}, metadata])
        self._records.append(
            Saved(parent[0], checkpoint["id"], parent[1], body, described, channels)
        )
        for channel, value in values.items():
            self._tell(value, None if channel == START else channel)  # An input has no id yet.

    def put_writes(
        self, leaves: Leaves, at: Place, writes: Sequence[tuple[str, Any]], task: str, path: str
    ) -> None:
        # LangGraph only ever shows a task's error, and an exception cannot be rebuilt safely.
        writes = [
            (c, repr(v) if c in WRITES_IDX_MAP and isinstance(v, BaseException) else v)
            for c, v in writes
        ]
        for position, ref in enumerate(self.values.store(leaves, writes)):
            channel, value = writes[position]
            index = WRITES_IDX_MAP.get(channel, position)
            self._records.append(Write(*at, task, path, index, channel, ref))
            self._tell(value)

    def adopt(self, leaves: Leaves, source: Index, records: list[Record]) -> None:
        """Copy records that are another index's, and tell the messages that they go on from."""
        refs = self.values.adopt(source.parts.under(refs_in(records)))
        adopted = Index("")
        adopted.parts = self.index.parts
        adopted.add(
            replace(each, value=refs[each.value])
            if isinstance(each, Write)
            else replace(each, channels={name: refs[ref] for name, ref in each.channels.items()})
            for each in records
        )
        in_use = adopted.in_use(leaves) if self._tells else []
        self._records += adopted.records()
        for each in sorted(in_use, key=lambda e: e.id if isinstance(e, Saved) else e.checkpoint):
            for ref in refs_in([each]):
                with suppress(InvalidInputError):  # Copying needs none of the classes.
                    self._tell(
                        adopted.parts.load(leaves, ref), "copy" if isinstance(each, Saved) else None
                    )

    def finish(self) -> tuple[Entry, list[Event]]:
        """Move it all into the index, and start afresh."""
        entry = Entry(None, self.values.unstored, self._records, list(self._events))
        events = list(self._events.values())
        self.index.add(entry.records)
        self.index.told.update(entry.told)
        self.values.unstored, self._records, self._events = {}, [], {}
        return entry, events

    def _tell(self, value: Any, channel: str | None = None) -> None:
        """A message without an id is known by its text and its rank, which only a channel shows."""
        value = value.value if type(value) in (DeltaSnapshot, Overwrite) else value
        items = [*value] if type(value) in (list, tuple) else [value]
        if not (self._tells and any(map(is_message, map(type, items[:1] + items[-1:])))):
            return
        earlier = self._last_seen.get(channel, [])
        start = len(earlier) if all(map(is_, earlier, items, strict=False)) else 0
        if channel:
            self._last_seen[channel] = items
        ranks: Counter[str] | None = None
        for message in items[start:]:
            if not is_message(kind := type(message)) or kind is RemoveMessage:
                continue
            if not (name := message.id) and channel:
                ranks = ranks or Counter(map(_text_of, items[:start]))
                ranks[text := _text_of(message)] += 1
                name = f"{ranks[text]}:{message.type}:{text}"
            if name and (key := digest(name)) not in self.index.told:
                self._events.setdefault(key, _event(message))


def _text_of(message: object) -> str:
    return "" if getattr(message, "id", None) else str(getattr(message, "content", ""))


def _event(message: Any) -> Event:
    fields = vars(message)
    payload = {"content": message.content} | {n: fields[n] for n in _SHOWN if fields.get(n)}
    kind = message.type.removesuffix("MessageChunk").lower()
    role = _ROLES.get(kind) or fields.get("role") or kind
    return Event("message", payload, role=_label(role, 64), id=_label(message.id, 1024) or None)


def _label(text: str | None, longest: int) -> str:
    """What an event cannot carry must not stop the graph."""
    return "".join(filter(str.isprintable, (text or "")[:longest]))
