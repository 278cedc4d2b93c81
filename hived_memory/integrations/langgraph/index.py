"""One thread's checkpoints and writes in memory: its latest volume, and any before it. No I/O."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Final

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    CheckpointTuple,
    DeltaChannelHistory,
    PendingWrite,
    writes_sort_key,
)
from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

from hived_memory.integrations.langgraph.leaves import Leaves
from hived_memory.integrations.langgraph.records import (
    FORMAT_VERSION,
    Branch,
    Entry,
    Record,
    Ref,
    Saved,
    Shape,
    Title,
    Write,
)
from hived_memory.integrations.langgraph.values import Parts

_DELTA_COUNTERS: Final = "counters_since_delta_snapshot"

type Place = tuple[str, str]
"""A namespace, and a checkpoint's id."""


class NeedsEarlier(Exception):
    """The answer may be in a volume that has not been loaded."""


class Index:
    def __init__(self, thread: str, entries: Sequence[Entry] = ()) -> None:
        self.title = (entries and entries[0].title) or Title(FORMAT_VERSION, thread)
        """That of the earliest volume here."""
        self.parts = Parts()
        self.told: set[int] = set()
        self.checkpoints: dict[Place, Saved] = {}
        self.writes: dict[Place, dict[tuple[str, int], Write]] = {}
        """They may come before their checkpoint."""
        self.latest: dict[str, str] = {}
        for entry in entries:
            self.parts.update(entry.parts)
            self.told.update(entry.told)
        self.add([record for entry in entries for record in entry.records])

    @property
    def tip(self) -> tuple[str, int]:
        """The graph's latest checkpoint, and how many writes it has."""
        id = self.latest.get("", "")
        return id, len(self.writes.get(("", id), ()))

    def add(self, records: Iterable[Record], *, is_earlier: bool = False) -> None:
        checkpoints, latest = self.checkpoints, self.latest
        for record in records:
            if isinstance(record, Write):
                writes = self.writes.setdefault((record.namespace, record.checkpoint), {})
                if (key := (record.task, record.index)) not in writes or (key[1] < 0) != is_earlier:
                    writes[key] = record
            elif not (is_earlier and (record.namespace, record.id) in checkpoints):
                checkpoints[record.namespace, record.id] = record
                if not record.is_hidden and record.id > latest.get(record.namespace, ""):
                    latest[record.namespace] = record.id

    def add_earlier(self, volume: Index) -> None:
        self.parts.update(volume.parts)
        self.add(volume.records(), is_earlier=True)
        self.title = volume.title

    def need_all(self) -> None:
        if self.title.after_step:
            raise NeedsEarlier

    def find(self, namespace: str, id: str | None) -> Saved | None:
        if not id and digest(namespace) in self.title.namespaces_left:
            raise NeedsEarlier
        saved = self._at(namespace, id or self.latest.get(namespace))
        return saved if saved and not saved.is_hidden else None

    def select(self, is_wanted: Callable[[Saved], bool], limit: int | None) -> list[Saved]:
        """Newest first."""
        if limit is None:
            self.need_all()
        found = [each for each in self.checkpoints.values() if not each.is_hidden]
        found = sorted(filter(is_wanted, found), key=lambda each: each.id, reverse=True)[:limit]
        if limit and (len(found) < limit or found[-1].id <= self.title.newest_left):
            self.need_all()
        return found

    def opener(self, leaves: Leaves, saved: Saved) -> Callable[[], CheckpointTuple]:
        """It loads the checkpoint as it is now, whenever it is called."""
        writes = self._writes_at(saved)

        def config(id: str) -> RunnableConfig:
            return config_of(self.title.thread, saved.namespace, id)

        def load() -> CheckpointTuple:
            checkpoint, metadata = leaves.load_each([saved.body, saved.metadata])
            values = self.parts.load_each(leaves, saved.channels.values())
            checkpoint["channel_values"] = dict(zip(saved.channels, values, strict=True))
            parent = config(saved.parent) if saved.parent else None
            pending = self._pending(leaves, writes)
            return CheckpointTuple(config(saved.id), checkpoint, metadata, parent, pending)

        return load

    def history(self, leaves: Leaves, saved: Saved | None, channel: str) -> DeltaChannelHistory:
        trail = list(self._trail(saved, channel, self._at))[::-1] if saved else []
        writes = [w for each in trail for w in self._writes_at(each, channel)]
        history = DeltaChannelHistory(writes=self._pending(leaves, writes))
        if trail and channel in trail[0].channels:
            history["seed"] = self.parts.load(leaves, trail[0].channels[channel])
        return history

    def records(self) -> list[Record]:
        writes = [write for each in self.writes.values() for write in each.values()]
        return [*self.checkpoints.values(), *writes]

    def without(self, leaves: Leaves, is_doomed: Callable[[Saved], bool]) -> list[Record]:
        """Those that a survivor's DeltaChannel is rebuilt from stay, hidden, with their writes."""
        staying = {
            at: each
            for at, each in self.checkpoints.items()
            if not (each.is_hidden or is_doomed(each))
        }
        for each in self._needed_by(leaves, list(staying.values())):
            staying.setdefault((each.namespace, each.id), replace(each, is_hidden=True))
        return self._with_writes(staying.values())

    def in_use(self, leaves: Leaves, *also: Place) -> list[Record]:
        """What it takes to go on: the latest checkpoint of each graph that may still be running."""
        tips = {(name, id) for name, id in self.latest.items() if self._may_be_running(name)}
        kept = [self.checkpoints[at] for at in tips.union(also) if at in self.checkpoints]
        return self._with_writes(
            {id(e): e for e in (*self._needed_by(leaves, kept), *kept)}.values()
        )

    def _may_be_running(self, namespace: str) -> bool:
        """Each call of a subgraph has a namespace of its own, with the task's id after a colon."""
        parent = namespace.rpartition("|")[0]
        is_newer = self.latest.get(namespace, "~") >= self.latest.get(parent, "")
        return ":" not in namespace or (is_newer and self._may_be_running(parent))

    def _with_writes(self, kept: Iterable[Saved]) -> list[Record]:
        staying = {(each.namespace, each.id): each for each in kept}
        places = [at for at in self.writes if at in staying or at not in self.checkpoints]
        return [*staying.values(), *[w for at in places for w in self.writes[at].values()]]

    def _needed_by(self, leaves: Leaves, survivors: list[Saved]) -> Iterator[Saved]:
        # No one checkpoint says which channels are DeltaChannels, so ask them all.
        everyone = self.checkpoints.values()
        described = leaves.load_each([saved.metadata for saved in everyone])
        channels = {name for each in described for name in each.get(_DELTA_COUNTERS) or ()}
        for name, ref in {item for saved in everyone for item in saved.channels.items()}:
            if isinstance(part := self.parts[ref], Branch) and part.shape is Shape.SNAPSHOT:
                channels.add(name)
        walked: set[tuple[str, str, str]] = set()
        for saved in survivors if channels else ():
            written = leaves.load(saved.body)["channel_versions"].keys()
            for channel in (channels & written) - saved.channels.keys():
                for each in self._trail(saved, channel, lambda *at: self.checkpoints.get(at)):
                    if (channel, each.namespace, each.id) in walked:
                        break
                    walked.add((channel, each.namespace, each.id))
                    yield each

    def _trail(self, saved: Saved, channel: str, at: Callable[..., Any]) -> Iterator[Saved]:
        """The ancestors that rebuild a DeltaChannel: back to one that has its value."""
        for _ in self.checkpoints:  # Bounded, in case parents form a loop.
            if not (saved := at(saved.namespace, saved.parent)):
                return
            yield saved
            if channel in saved.channels:
                return

    def _at(self, namespace: str, id: str | None) -> Saved | None:
        if id and (namespace, id) not in self.checkpoints and id <= self.title.newest_left:
            raise NeedsEarlier
        return self.checkpoints.get((namespace, id or ""))

    def _writes_at(self, saved: Saved, channel: str | None = None) -> list[Write]:
        writes = self.writes.get((saved.namespace, saved.id), {}).values()
        chosen = [write for write in writes if channel in (None, write.channel)]
        return sorted(chosen, key=lambda w: writes_sort_key(w.task_path, w.task, w.index))

    def _pending(self, leaves: Leaves, writes: list[Write]) -> list[PendingWrite]:
        values = self.parts.load_each(leaves, [write.value for write in writes])
        return [(w.task, w.channel, value) for w, value in zip(writes, values, strict=True)]


def refs_in(records: Iterable[Record]) -> list[Ref]:
    values = (
        each.channels.values() if isinstance(each, Saved) else [each.value] for each in records
    )
    return [ref for refs in values for ref in refs]


def digest(text: str) -> int:
    return xxh3_64_intdigest(text.encode(errors="surrogatepass"))


def config_of(thread: str, namespace: str, id: str) -> RunnableConfig:
    return {"configurable": {"thread_id": thread, "checkpoint_ns": namespace, "checkpoint_id": id}}
