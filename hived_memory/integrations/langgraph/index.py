"""A Run's LangGraph threads in memory. It does no I/O: each change leaves records to be stored."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from operator import attrgetter
from typing import Any, Final, NamedTuple, TypeAlias

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    WRITES_IDX_MAP,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
    PendingWrite,
    writes_sort_key,
)
from langgraph.checkpoint.serde.base import SerializerProtocol
from msgspec.structs import replace

from hived_memory.integrations.langgraph import leaves
from hived_memory.integrations.langgraph.records import Record, Saved, Write, pack
from hived_memory.integrations.langgraph.values import Values

DELTA_COUNTERS: Final = "counters_since_delta_snapshot"


class Address(NamedTuple):
    thread: str
    namespace: str
    checkpoint: str | None

    @classmethod
    def of(cls, config: RunnableConfig) -> "Address":
        given = config["configurable"]
        return cls(
            str(given["thread_id"]), given.get("checkpoint_ns") or "", given.get("checkpoint_id")
        )

    def config(self) -> RunnableConfig:
        return {
            "configurable": {
                "thread_id": self.thread,
                "checkpoint_ns": self.namespace,
                "checkpoint_id": self.checkpoint,
            }
        }


@dataclass
class Lineage:
    """The checkpoints of one namespace of one thread. Writes may come before their checkpoint."""

    checkpoints: dict[str, Saved] = field(default_factory=dict)
    writes: dict[str, dict[tuple[str, int], Write]] = field(default_factory=dict)
    latest: str = ""

    def find(self, checkpoint: str | None) -> Saved | None:
        saved = self.checkpoints.get(checkpoint or self.latest)
        return saved if saved and not saved.is_hidden else None

    def visible(self) -> list[Saved]:
        return [saved for saved in self.checkpoints.values() if not saved.is_hidden]

    def records(self) -> list[Saved | Write]:
        writes = [write for each in self.writes.values() for write in each.values()]
        return [*self.checkpoints.values(), *writes]

    def writes_at(self, checkpoint: str) -> list[Write]:
        writes = self.writes.get(checkpoint, {}).values()
        return sorted(writes, key=lambda w: writes_sort_key(w.task_path, w.task, w.index))

    def trail(self, saved: Saved, channel: str) -> Iterator[Saved]:
        """The ancestors that rebuild a DeltaChannel: back to one that has its value."""
        for _ in self.checkpoints:  # Bounded, in case parents form a loop.
            if not (parent := self.checkpoints.get(saved.parent or "")):
                return
            yield parent
            if channel in parent.channels:
                return
            saved = parent


Doomed: TypeAlias = Callable[[Lineage, Saved], bool]


class Index:
    """Every checkpoint and write of the Run."""

    def __init__(self, stored: Iterable[Record] = ()) -> None:
        self.unstored: list[bytes] = []
        """The records added since the log last emptied this list."""
        unstored = self.unstored
        self._values = Values(lambda part: unstored.append(pack(part)))
        self._threads: dict[str, dict[str, Lineage]] = {}
        for record in stored:
            if isinstance(record, (Saved, Write)):
                self._index(record)
            else:
                self._values.parts.append(record)

    def put(
        self,
        serde: SerializerProtocol,
        parent: Address,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
    ) -> None:
        # Every channel, not only those with new versions: a change in place moves no version.
        values = checkpoint["channel_values"]
        channels = {name: self._values.store(serde, value) for name, value in values.items()}
        body = leaves.dump(serde, {**checkpoint, "channel_values": {}})
        leaves.load(serde, described := leaves.dump(serde, metadata))
        thread, namespace, parent_id = parent
        self._add(Saved(thread, namespace, checkpoint["id"], parent_id, body, described, channels))

    def put_writes(
        self,
        serde: SerializerProtocol,
        at: Address,
        writes: Sequence[tuple[str, Any]],
        task: str,
        task_path: str,
    ) -> None:
        checkpoint = at.checkpoint or ""
        earlier = self._lineage(at).writes.get(checkpoint, {})
        added = []
        for position, (channel, value) in enumerate(writes):
            # An ordinary write stays as it was first saved; an error or an interrupt is replaced.
            index = WRITES_IDX_MAP.get(channel, position)
            if index < 0 or (task, index) not in earlier:
                ref = self._values.store(serde, value)
                added.append(
                    Write(at.thread, at.namespace, checkpoint, task, task_path, index, channel, ref)
                )
        self._add(*added)  # All or none, or a task would look finished with half of its writes.

    def copy(self, source: str, target: str) -> None:
        lineages = self._threads.get(source, {}).values()
        self._add(
            *[replace(record, thread=target) for each in lineages for record in each.records()]
        )

    def get(self, serde: SerializerProtocol, at: Address) -> CheckpointTuple | None:
        saved = self._lineage(at).find(at.checkpoint)
        return next(self.open(serde, [saved])) if saved else None

    def select(
        self, thread: str | None, namespace: str | None, checkpoint: str | None
    ) -> list[Saved]:
        """Newest first. None matches all."""
        threads = self._threads.values() if thread is None else [self._threads.get(thread, {})]
        found = [
            saved
            for lineages in threads
            for name, lineage in lineages.items()
            if namespace in (None, name)
            for saved in lineage.visible()
            if checkpoint in (None, saved.id)
        ]
        return sorted(found, key=attrgetter("id"), reverse=True)

    def open(self, serde: SerializerProtocol, found: Iterable[Saved]) -> Iterator[CheckpointTuple]:
        """As they are now, though each one's values are loaded only when it is reached."""
        chosen = [(s, self._threads[s.thread][s.namespace].writes_at(s.id)) for s in found]
        return (self._tuple(serde, saved, writes) for saved, writes in chosen)

    def _tuple(
        self, serde: SerializerProtocol, saved: Saved, writes: list[Write]
    ) -> CheckpointTuple:
        at = Address(saved.thread, saved.namespace, saved.id)
        checkpoint = leaves.load(serde, saved.body)
        for name, ref in saved.channels.items():
            checkpoint["channel_values"][name] = self._values.load(serde, ref)
        return CheckpointTuple(
            at.config(),
            checkpoint,
            leaves.load(serde, saved.metadata),
            at._replace(checkpoint=saved.parent).config() if saved.parent else None,
            [self._pending(serde, write) for write in writes],
        )

    def history(self, serde: SerializerProtocol, at: Address, channel: str) -> DeltaChannelHistory:
        lineage = self._lineage(at)
        saved = lineage.find(at.checkpoint)
        trail = list(lineage.trail(saved, channel))[::-1] if saved else []
        writes = [write for ancestor in trail for write in lineage.writes_at(ancestor.id)]
        history = DeltaChannelHistory(
            writes=[self._pending(serde, write) for write in writes if write.channel == channel]
        )
        if trail and channel in trail[0].channels:
            history["seed"] = self._values.load(serde, trail[0].channels[channel])
        return history

    def without_threads(self, doomed: Collection[str]) -> "Index":
        if self._threads.keys().isdisjoint(doomed):
            return self
        return self._rebuilt(each for each in self._records() if each.thread not in doomed)

    def without_checkpoints(self, serde: SerializerProtocol, is_doomed: Doomed) -> "Index":
        """Those that a survivor's DeltaChannel is rebuilt from stay, hidden, with their writes."""
        kept: list[Saved | Write] = []
        for lineage in self._lineages():
            survivors = [each for each in lineage.visible() if not is_doomed(lineage, each)]
            if len(survivors) == len(lineage.visible()):
                kept += lineage.records()
                continue
            staying = {
                each.id: replace(each, is_hidden=True)
                for each in self._needed_by(serde, lineage, survivors)
            } | {each.id: each for each in survivors}
            gone = lineage.checkpoints.keys() - staying.keys()
            kept += staying.values()
            kept += [
                each for at in lineage.writes if at not in gone for each in lineage.writes_at(at)
            ]
        return self if kept == self._records() else self._rebuilt(kept)

    def _needed_by(
        self, serde: SerializerProtocol, lineage: Lineage, survivors: list[Saved]
    ) -> Iterator[Saved]:
        # No one checkpoint says which channels are DeltaChannels, so ask them all.
        channels: set[str] = set()
        for saved in lineage.checkpoints.values():
            channels.update(leaves.load(serde, saved.metadata).get(DELTA_COUNTERS) or ())
            channels.update(c for c, ref in saved.channels.items() if self._values.is_snapshot(ref))
        walked: set[tuple[str, str]] = set()
        for saved in survivors:
            written = leaves.load(serde, saved.body)["channel_versions"].keys()
            for channel in (channels & written) - saved.channels.keys():
                for ancestor in lineage.trail(saved, channel):
                    if (channel, ancestor.id) in walked:
                        break
                    walked.add((channel, ancestor.id))
                    yield ancestor

    def _rebuilt(self, records: Iterable[Saved | Write]) -> "Index":
        """A new log of these records, and only the values that they use."""
        rebuilt = Index()
        adopt = partial(rebuilt._values.adopt, self._values, adopted={})
        for record in records:
            if isinstance(record, Write):
                rebuilt._add(replace(record, value=adopt(record.value)))
            else:
                channels = {name: adopt(ref) for name, ref in record.channels.items()}
                rebuilt._add(replace(record, channels=channels))
        return rebuilt

    def _lineages(self) -> list[Lineage]:
        return [lineage for lineages in self._threads.values() for lineage in lineages.values()]

    def _records(self) -> list[Saved | Write]:
        return [record for lineage in self._lineages() for record in lineage.records()]

    def _pending(self, serde: SerializerProtocol, write: Write) -> PendingWrite:
        return write.task, write.channel, self._values.load(serde, write.value)

    def _lineage(self, at: Address) -> Lineage:
        return self._threads.get(at.thread, {}).get(at.namespace) or Lineage()

    def _add(self, *records: Saved | Write) -> None:
        self.unstored += [pack(record) for record in records]
        for record in records:
            self._index(record)

    def _index(self, record: Saved | Write) -> None:
        lineages = self._threads.setdefault(record.thread, {})
        if not (lineage := lineages.get(record.namespace)):
            lineage = lineages[record.namespace] = Lineage()
        if isinstance(record, Write):
            lineage.writes.setdefault(record.checkpoint, {})[record.task, record.index] = record
            return
        lineage.checkpoints[record.id] = record
        if not record.is_hidden:
            lineage.latest = max(lineage.latest, record.id)
