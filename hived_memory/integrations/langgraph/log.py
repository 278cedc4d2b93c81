"""Keeping the saver's records in a Run.

The Run's state is the end of the log, so the journal sends only what each commit appends. Once
that tail is long it moves to a page in kv, under a name never used again, and the state lists it.
A page counts only once a commit lists it, so the journal alone decides what is saved and who may
save it, and a commit costs the same however long the threads are.
"""

import secrets
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

from xxhash import xxh3_64_intdigest

from hived_memory import errors
from hived_memory.clients.runtime import Runtime
from hived_memory.drone.memory import AsyncRunMemory
from hived_memory.integrations.langgraph.index import Index
from hived_memory.integrations.langgraph.records import Manifest, damaged

T = TypeVar("T")

Change: TypeAlias = Callable[[Index], Index | None]
"""Adds to the index, or returns one to take its place."""

_PAGE_PREFIX = "langgraph/pages/"
_LONGEST_TAIL = 64 * 1024
_LARGEST_PAGE = 256 * 1024
_PAGES_PER_CALL = 15  # What fits in gRPC's default 4 MiB.


@dataclass
class _Request:
    change: Change
    is_done: bool = False
    error: Exception | None = None


class Log:
    """One lock covers a change and its commit, so no read sees what is not yet committed."""

    def __init__(self, memory: AsyncRunMemory, runtime: Runtime) -> None:
        self._memory = memory
        self._runtime = runtime
        self._lock = runtime.mutex()
        self._waiting: deque[_Request] = deque()
        self._index: Index | None = None
        self._manifest = Manifest()
        self._step = 0
        self._failure: BaseException | None = None

    async def resume(self) -> None:
        self._runtime.check()

        async def reload() -> None:
            self._index = self._failure = None
            await self._ready()

        await self._lock.holding(reload)

    async def read(self, query: Callable[[Index], T]) -> T:
        self._runtime.check()

        async def answer() -> T:
            return query(await self._ready())

        return await self._lock.holding(answer)

    async def write(self, change: Change, *, linger: float = 0) -> None:
        """Returns once the change is committed, with any others that were waiting.

        It first gives other changes `linger` seconds to come and take it along.
        """
        self._runtime.check()
        request = _Request(change)
        self._waiting.append(request)
        if linger:
            await self._runtime.sleep(linger)

        async def serve() -> None:
            if not request.is_done:
                await self._serve([self._waiting.popleft() for _ in range(len(self._waiting))])

        if not request.is_done:
            await self._lock.holding(serve)
        if request.error:
            raise request.error

    async def _serve(self, requests: list[_Request]) -> None:
        try:
            before = index = await self._ready()
            for request in requests:
                try:
                    index = request.change(index) or index
                except Exception as error:  # Such as a value that cannot be serialized.
                    request.error = error
            await self._commit(index, starts_afresh=index is not before)
        except BaseException as failure:
            self._failure = self._failure or failure
            for request in requests:
                request.error = failure if isinstance(failure, Exception) else self._refusal()
            raise
        finally:
            for request in requests:
                request.is_done = True

    async def _ready(self) -> Index:
        # Never resumed again unasked: that could take the Run back from whoever has it now.
        if self._failure:
            raise self._refusal() from self._failure
        if not self._index:
            try:
                self._index = await self._load()
            except BaseException as failure:
                self._failure = failure
                raise
        return self._index

    def _refusal(self) -> errors.HivedMemoryError:
        failure = self._failure
        if isinstance(failure, errors.PermanentError):
            return type(failure)(str(failure))
        return errors.UsageError(
            f"an earlier call ended in {type(failure).__name__}, and may have landed; call the "
            "saver's resume() or aresume() to take the Run over again and learn what is saved"
        )

    async def _load(self) -> Index:
        resumed = await self._memory.resume()
        manifest = Manifest.from_state(resumed.state) if resumed.step else Manifest()
        pages = []
        for start in range(0, len(manifest.pages), _PAGES_PER_CALL):
            pages += await self._load_pages(manifest.pages[start : start + _PAGES_PER_CALL])
        self._manifest, self._step = manifest, resumed.step
        return Index(manifest.records(pages))

    async def _commit(self, index: Index, *, starts_afresh: bool) -> None:
        obsolete = self._manifest.pages if starts_afresh else []
        base = Manifest() if starts_afresh else self._manifest
        pages, tail = base.pages, b"".join([base.tail, *index.unstored])
        if len(tail) > _LONGEST_TAIL:
            pages, tail = pages + await self._store_pages(tail), b""
        manifest = Manifest(pages, base.count + len(index.unstored), tail)
        try:
            # Naming the step refuses to write over a commit that went round this saver.
            await self._memory.commit(manifest.to_state(), step=self._step + 1)
        except errors.InvalidInputError as error:
            raise errors.UsageError(
                "something else has committed through this saver's handle; share one HivedSaver "
                "among the Run's graphs, and do not call memory.commit() beside it"
            ) from error
        index.unstored.clear()
        self._index, self._manifest, self._step = index, manifest, self._step + 1
        with suppress(errors.HivedMemoryError):  # What is left only takes up room.
            for name, _ in obsolete:
                await self._memory.kv.delete(_PAGE_PREFIX + name)

    async def _store_pages(self, data: bytes) -> list[tuple[str, int]]:
        pages = []
        for start in range(0, len(data), _LARGEST_PAGE):
            name, page = secrets.token_hex(8), data[start : start + _LARGEST_PAGE]
            await self._memory.kv.put(_PAGE_PREFIX + name, page)
            pages.append((name, xxh3_64_intdigest(page)))
        return pages

    async def _load_pages(self, pages: list[tuple[str, int]]) -> list[bytes]:
        digests = {_PAGE_PREFIX + name: digest for name, digest in pages}
        found = await self._memory.kv.get_many(digests)
        for key, digest in digests.items():
            if key not in found or xxh3_64_intdigest(found[key].value) != digest:
                raise damaged(f"the page {key!r}")
        return [found[key].value for key in digests]
