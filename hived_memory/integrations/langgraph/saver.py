"""LangGraph's checkpointer interface. Each method is written once, and offered in both styles."""

import functools
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, Concatenate, ParamSpec, TypeVar

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
    get_checkpoint_id,
    get_checkpoint_metadata,
)
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from hived_memory.clients.runtime import Runtime, Tasks, Threads
from hived_memory.drone.memory import AsyncRunMemory, RunMemory
from hived_memory.errors import InvalidInputError
from hived_memory.integrations.langgraph import leaves
from hived_memory.integrations.langgraph.index import DELTA_COUNTERS, Address, Index, Lineage
from hived_memory.integrations.langgraph.log import Log
from hived_memory.integrations.langgraph.records import Saved

P = ParamSpec("P")
T = TypeVar("T")

# LangGraph saves a step's last writes in the background and its checkpoint just after. Holding
# the writes back this long lets both go in one commit.
_LINGER = 0.002


def _blocking(
    method: Callable[Concatenate["HivedSaver", P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["HivedSaver", P], T]:
    @functools.wraps(method)
    def call(self: "HivedSaver", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._runtime.block_on(lambda: method(self, *args, **kwargs))

    return call


def _awaitable(
    method: Callable[Concatenate["HivedSaver", P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["HivedSaver", P], Coroutine[Any, Any, T]]:
    @functools.wraps(method)
    async def call(self: "HivedSaver", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._runtime.wait_for(lambda: method(self, *args, **kwargs))

    return call


class HivedSaver(BaseCheckpointSaver[int]):
    """Keeps a graph's threads in a Run, which it takes over at its first use.

    By default it saves and loads only the types on LangGraph's allow-list; `serde` can add yours.
    """

    def __init__(
        self, memory: RunMemory | AsyncRunMemory, *, serde: SerializerProtocol | None = None
    ) -> None:
        super().__init__(serde=serde or JsonPlusSerializer(allowed_msgpack_modules=None))
        self._runtime: Runtime
        if isinstance(memory, RunMemory):
            self._runtime = Threads()
            self._log = Log(memory._core, self._runtime)
        elif isinstance(memory, AsyncRunMemory):
            self._runtime = Tasks()
            self._log = Log(memory, self._runtime)
        else:
            raise InvalidInputError("expected a RunMemory or an AsyncRunMemory")
        self._delta_channels: set[str] = set()

    async def _resume(self) -> None:
        """Take the Run over now and load what is saved. After a failure, this is the way on."""
        await self._log.resume()

    async def _get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return await self._log.read(lambda index: index.get(self.serde, Address.of(config)))

    async def _get_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        at = Address.of(config)
        return await self._log.read(
            lambda index: {channel: index.history(self.serde, at, channel) for channel in channels}
        )

    async def _put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        parent, described = Address.of(config), get_checkpoint_metadata(config, metadata)
        self._delta_channels.update(metadata.get(DELTA_COUNTERS) or ())
        await self._log.write(lambda index: index.put(self.serde, parent, checkpoint, described))
        return parent._replace(checkpoint=checkpoint["id"]).config()

    async def _put_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        at = Address.of(config)
        # LangGraph holds the checkpoint back until a DeltaChannel's writes are saved.
        is_awaited = any(channel in self._delta_channels for channel, _ in writes)
        await self._log.write(
            lambda index: index.put_writes(self.serde, at, writes, task_id, task_path),
            linger=0 if is_awaited else _LINGER,
        )

    async def _copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        source, target = str(source_thread_id), str(target_thread_id)
        await self._log.write(lambda index: index.copy(source, target))

    async def _delete_thread(self, thread_id: str) -> None:
        await self._prune([thread_id], strategy="delete")

    async def _delete_for_runs(self, run_ids: Sequence[str]) -> None:
        runs = _names(run_ids, "run_ids")

        def is_doomed(_: Lineage, saved: Saved) -> bool:
            run = leaves.load(self.serde, saved.metadata).get("run_id")
            return run is not None and str(run) in runs

        await self._log.write(lambda index: index.without_checkpoints(self.serde, is_doomed))

    async def _prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        threads = _names(thread_ids, "thread_ids")

        def is_doomed(lineage: Lineage, saved: Saved) -> bool:
            return saved.thread in threads and saved.id != lineage.latest

        if strategy == "keep_latest":
            await self._log.write(lambda index: index.without_checkpoints(self.serde, is_doomed))
        elif strategy == "delete":
            await self._log.write(lambda index: index.without_threads(threads))
        else:
            raise InvalidInputError(f"strategy is 'keep_latest' or 'delete', not {strategy!r:.40}")

    async def _list(
        self,
        config: RunnableConfig | None,
        filter: dict[str, Any] | None,
        before: RunnableConfig | None,
        limit: int | None,
    ) -> Iterator[CheckpointTuple]:
        given = (config or {}).get("configurable", {})
        thread = str(given["thread_id"]) if "thread_id" in given else None
        end = get_checkpoint_id(before) if before else None

        def is_wanted(saved: Saved) -> bool:
            if end and saved.id >= end:
                return False
            metadata = leaves.load(self.serde, saved.metadata) if filter else {}
            return all(metadata.get(key) == value for key, value in (filter or {}).items())

        def query(index: Index) -> Iterator[CheckpointTuple]:
            found = index.select(thread, given.get("checkpoint_ns"), given.get("checkpoint_id"))
            return index.open(self.serde, islice((e for e in found if is_wanted(e)), limit))

        return await self._log.read(query)

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        yield from self._runtime.block_on(lambda: self._list(config, filter, before, limit))

    async def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        for each in await self._runtime.wait_for(lambda: self._list(config, filter, before, limit)):
            yield each

    resume, aresume = _blocking(_resume), _awaitable(_resume)
    get_tuple, aget_tuple = _blocking(_get_tuple), _awaitable(_get_tuple)
    get_delta_channel_history = _blocking(_get_delta_channel_history)
    aget_delta_channel_history = _awaitable(_get_delta_channel_history)
    put, aput = _blocking(_put), _awaitable(_put)
    put_writes, aput_writes = _blocking(_put_writes), _awaitable(_put_writes)
    copy_thread, acopy_thread = _blocking(_copy_thread), _awaitable(_copy_thread)
    delete_thread, adelete_thread = _blocking(_delete_thread), _awaitable(_delete_thread)
    delete_for_runs, adelete_for_runs = _blocking(_delete_for_runs), _awaitable(_delete_for_runs)
    prune, aprune = _blocking(_prune), _awaitable(_prune)


def _names(ids: Sequence[str], what: str) -> set[str]:
    if isinstance(ids, str):  # Each of its letters would be taken for an id.
        raise InvalidInputError(f"{what} is a list of ids; put the one id in a list")
    return set(map(str, ids))
