"""LangGraph's checkpointer interface. Each method is written once, and offered in both styles."""

import builtins
import functools
import inspect
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Mapping, Sequence
from typing import Any, Concatenate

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

from hived_memory.drone.bridge import bridge_to, open_journal
from hived_memory.drone.memory import AsyncRunMemory, RunMemory
from hived_memory.drone.scopes import AsyncSharedMemory, SharedMemory
from hived_memory.errors import InvalidInputError
from hived_memory.integrations.langgraph import callers
from hived_memory.integrations.langgraph.declared import Declared
from hived_memory.integrations.langgraph.draft import Draft
from hived_memory.integrations.langgraph.index import Index, config_of
from hived_memory.integrations.langgraph.leaves import Leaves
from hived_memory.integrations.langgraph.records import Leaf, Record, Saved
from hived_memory.integrations.langgraph.thread import Thread, Turn
from hived_memory.integrations.langgraph.threads import Threads

type _Method[**P, T] = Callable[Concatenate[HivedSaver, P], Coroutine[Any, Any, T]]
type _Opener = Callable[[], CheckpointTuple]


def _twins[**P, T](
    method: _Method[P, T],
) -> tuple[Callable[Concatenate[HivedSaver, P], T], _Method[P, T]]:
    @functools.wraps(method)
    def blocking(self: HivedSaver, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._runtime.block_on(lambda: method(self, *args, **kwargs))

    @functools.wraps(method)
    async def awaitable(self: HivedSaver, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._runtime.wait_for(lambda: method(self, *args, **kwargs))

    return blocking, awaitable


class HivedSaver(BaseCheckpointSaver[Any]):
    """Keeps each of a graph's threads in a journal, of the Run or of a shared scope.

    With a `serde`, values go through that in place of our codec. Each new message also goes to its
    thread's transcript, unless `transcript` is false or the `serde` may be one that encrypts.
    """

    def __init__(
        self,
        memory: RunMemory | AsyncRunMemory | SharedMemory | AsyncSharedMemory,
        serde: SerializerProtocol | None = None,
        *,
        transcript: bool = True,
    ) -> None:
        super().__init__(serde=serde or JsonPlusSerializer(allowed_msgpack_modules=None))
        core: AsyncRunMemory | AsyncSharedMemory
        core, self._runtime = bridge_to(memory)
        self._own = open_journal(core)
        self._declared = Declared(self._own.classes.listed)
        self._uses_serde = serde is not None
        self._threads = Threads(core, tells=transcript and type(self.serde) is JsonPlusSerializer)

    def __bool__(self) -> bool:
        """A graph asks this as it starts, which is our one chance to change its durability."""
        callers.prefer_sync((frame := inspect.currentframe()) and frame.f_back)
        return True

    def get_next_version(self, current: Any, channel: None) -> Any:
        """A thread that was copied from one of LangGraph's savers counts in text."""
        if isinstance(current, str):
            return f"{int(current.partition('.')[0]) + 1:032}.0"
        return (current or 0) + 1

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        caller = self._note_caller()
        return self._runtime.block_on(lambda: self._get_tuple(config, caller))

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        caller = self._note_caller()
        return await self._runtime.wait_for(lambda: self._get_tuple(config, caller))

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        self._note_caller()
        for load in self._runtime.block_on(lambda: self._list(config, filter, before, limit)):
            yield load()

    async def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        self._note_caller()
        for load in await self._runtime.wait_for(lambda: self._list(config, filter, before, limit)):
            yield load()

    @property
    def _leaves(self) -> Leaves:
        return Leaves(self._declared, self.serde, self._uses_serde)

    def _note_caller(self) -> callers.Caller | None:
        if caller := callers.find():
            self._declared.note(caller.graph)
        return caller

    async def _locate(self, config: RunnableConfig) -> tuple[Thread, str, str | None, Turn | None]:
        given = config["configurable"]
        thread, turn = await self._threads.get(given["thread_id"]), given.get(callers.TURN)
        turn = turn if isinstance(turn, Turn) and turn.thread is thread else None
        return thread, given.get("checkpoint_ns") or "", given.get("checkpoint_id"), turn

    async def _resume(self) -> None:
        """Take the Run over now, and not only at the first write."""
        self._own.context.check_granted_writing()
        await self._own.writer.attempt.confirm()

    async def _get_tuple(
        self, config: RunnableConfig, caller: callers.Caller | None
    ) -> CheckpointTuple | None:
        thread, namespace, id, turn = await self._locate(config)
        leaves = self._leaves
        if caller and caller.will_write and not namespace:
            turn = await thread.begin(leaves, is_update=not caller.loop)
            config["configurable"][callers.TURN] = caller.configurable[callers.TURN] = turn
        if caller and caller.loop and turn:
            turn.loops[namespace] = caller.loop

        def query(index: Index) -> _Opener | None:
            return index.opener(leaves, saved) if (saved := index.find(namespace, id)) else None

        load = await thread.read(query, is_fresh=bool(turn))
        return load() if load else None

    async def _list(
        self,
        config: RunnableConfig | None,
        filter: dict[str, Any] | None,
        before: RunnableConfig | None,
        limit: int | None,
    ) -> builtins.list[_Opener]:
        given, leaves = (config or {}).get("configurable", {}), self._leaves
        namespace, id = given.get("checkpoint_ns"), given.get("checkpoint_id")
        end = get_checkpoint_id(before) if before else None

        def matches(metadata: Leaf) -> bool:
            found = leaves.load(metadata)
            return all(found.get(key) == value for key, value in (filter or {}).items())

        def is_wanted(saved: Saved) -> bool:
            is_there = namespace in (None, saved.namespace) and id in (None, saved.id)
            is_in_time = not end or saved.id < end
            return is_there and is_in_time and (not filter or matches(saved.metadata))

        def query(index: Index) -> builtins.list[tuple[str, _Opener]]:
            chosen = index.select(is_wanted, limit)
            return [(each.id, index.opener(leaves, each)) for each in chosen]

        if "thread_id" in given:
            threads = [await self._threads.get(given["thread_id"])]
        else:
            threads = await self._threads.all()
        found = [each for thread in threads for each in await thread.read(query)]
        return [load for _, load in sorted(found, key=lambda each: each[0], reverse=True)[:limit]]

    async def _get_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        thread, namespace, id, _ = await self._locate(config)

        def query(index: Index) -> dict[str, DeltaChannelHistory]:
            saved = index.find(namespace, id)
            return {channel: index.history(self._leaves, saved, channel) for channel in channels}

        # The ancestors of a checkpoint that has just been read stay as they are.
        return await thread.read(query, is_fresh=bool(id) and thread.has(namespace, id))

    async def _put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        thread, namespace, parent, turn = await self._locate(config)
        if not namespace:
            callers.check_found(config["configurable"])
        if turn and not turn.waiting_in and callers.jobs_of(turn.loops.get(namespace)) > 1:
            # This has overtaken its step's writes, which would then need a commit of their own.
            await self._runtime.sleep(0)
        leaves, described = self._leaves, get_checkpoint_metadata(config, metadata)
        place = namespace, parent
        await thread.write(leaves, lambda it: it.put(leaves, place, checkpoint, described), turn)
        return config_of(thread.id, namespace, checkpoint["id"])

    async def _put_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        thread, namespace, id, turn = await self._locate(config)
        leaves = self._leaves

        def change(draft: Draft) -> bool:
            draft.put_writes(leaves, (namespace, id or ""), writes, task_id, task_path)
            # If the graph has moved on, its checkpoint is on the way, and takes these along.
            reached = turn and callers.checkpoint_of(turn.loops.get(namespace))
            return bool(reached and reached != id and not thread.has(namespace, reached))

        await thread.write(leaves, change, turn)

    async def _copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        def everything(index: Index) -> tuple[Index, builtins.list[Record]]:
            index.need_all()
            return index, index.records()

        source, stored = await (await self._threads.get(source_thread_id)).read(everything)
        if stored:
            target, leaves = await self._threads.get(target_thread_id), self._leaves
            await target.write(leaves, lambda it: it.adopt(leaves, source, stored), None)

    async def _delete_thread(self, thread_id: str) -> None:
        await self._prune([thread_id], strategy="delete")

    async def _delete_for_runs(self, run_ids: Sequence[str]) -> None:
        runs = _names(run_ids, "run_ids")

        def is_doomed(_: Index, saved: Saved) -> bool:
            run = self._leaves.load(saved.metadata).get("run_id")
            return run is not None and str(run) in runs

        def has_any(index: Index) -> bool:
            return bool(index.select(functools.partial(is_doomed, index), None))

        threads = [each for each in await self._threads.all() if await each.read(has_any)]
        for thread in threads:
            await thread.drop(self._leaves, is_doomed)
        await self._threads.erase_from_format_1(self._leaves, threads)

    async def _prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        if strategy not in ("keep_latest", "delete"):
            raise InvalidInputError(f"strategy is 'keep_latest' or 'delete', not {strategy!r:.40}")
        threads = [await self._threads.get(id) for id in _names(thread_ids, "thread_ids")]
        for thread in threads:
            if strategy == "delete":
                await thread.delete()
            elif await thread.read(lambda index: bool(index.checkpoints)):
                await thread.drop(
                    self._leaves, lambda it, saved: saved.id != it.latest[saved.namespace]
                )
        await self._threads.erase_from_format_1(self._leaves, threads)

    resume, aresume = _twins(_resume)
    get_delta_channel_history, aget_delta_channel_history = _twins(_get_delta_channel_history)
    put, aput = _twins(_put)
    put_writes, aput_writes = _twins(_put_writes)
    copy_thread, acopy_thread = _twins(_copy_thread)
    delete_thread, adelete_thread = _twins(_delete_thread)
    delete_for_runs, adelete_for_runs = _twins(_delete_for_runs)
    prune, aprune = _twins(_prune)


def _names(ids: Sequence[str], what: str) -> set[str]:
    if isinstance(ids, str):  # Each of its letters would be taken for an id.
        raise InvalidInputError(f"{what} is a list of ids; put the one id in a list")
    return set(map(str, ids))
