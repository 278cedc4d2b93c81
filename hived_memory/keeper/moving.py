"""Copying a Run: into a file, out of one, or from one of its steps into a new Run.

A new Run's own head is written twice: first marked as incomplete, so that no attempt resumes it and
only the same copy can go on with it; and last, with everything in place.
"""

import time
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing, suppress
from dataclasses import dataclass
from datetime import timedelta
from hashlib import sha256

from msgspec.structs import replace

from hived_memory import errors, mapping
from hived_memory.clients.artifact import size_of
from hived_memory.clients.swap import Mismatch, Swap
from hived_memory.drone import transfer
from hived_memory.fence import Fence
from hived_memory.journal import copying, events, packs
from hived_memory.journal import head as heads
from hived_memory.journal.copying import Builder, JournalEvent, JournalStart, Part
from hived_memory.journal.head import Found
from hived_memory.journal.records import Head
from hived_memory.journal.site import Site
from hived_memory.keeper import archive, fencing, inventory, sessions
from hived_memory.keeper.access import if_configured
from hived_memory.keeper.archive import ArchiveReader, ArchiveWriter
from hived_memory.keeper.operation import Operation
from hived_memory.mapping import Scope

WRITES = ("kv.put", "kv.delete", "episodic.append", "artifact.put")


@dataclass(frozen=True, slots=True)
class Exported:
    """What one export holds."""

    journals: int = 0
    transcript_events: int = 0
    kv_keys: int = 0
    log_events: int = 0
    """Mail included."""
    artifacts: int = 0
    has_knowledge: bool = False
    """Whether the Run has knowledge, which mindD cannot list and the file therefore lacks."""


def _count(operation: Operation, part: Part) -> None:
    if isinstance(part, JournalStart | JournalEvent):
        operation.count("journals" if isinstance(part, JournalStart) else "transcript_events")


async def export(operation: Operation, run: inventory.RunInfo, file: ArchiveWriter) -> Exported:
    """The journals first: a live Run has stored what a state refers to before that state."""
    scope = Scope.of_run(run.uid)
    file.add(archive.RunStart(run.uid, run.agent, run.status == "closed", run.outcome))
    if own := await heads.find(operation.site(scope)):
        await _export_journal(operation, own, file)
    async for named in operation.named_journals(scope):
        await _export_journal(operation, named, file)
    async for item in operation.kv.walk(scope.kv_prefix, values=True):
        expires_at = item.expires_at.ToMicroseconds() if item.HasField("expires_at") else None
        key = item.key.removeprefix(scope.prefix)
        file.add(archive.Key(key, item.value, dict(item.metadata), expires_at))
        operation.count("kv_keys")
    with if_configured():
        for session in await sessions.logs(operation, scope):
            async for event in operation.episodic.range(session):
                name, at = session.removeprefix(scope.prefix), event.timestamp.ToMicroseconds()
                metadata = dict(event.metadata)
                file.add(
                    archive.LogEvent(name, event.type, event.role, event.payload, metadata, at)
                )
                operation.count("log_events", packs.entries_in(event))
    with if_configured():
        async for listed in operation.artifact.list(scope.artifact_prefix):
            with suppress(errors.NotFoundError):  # A live Run has just deleted it.
                await _export_artifact(operation, scope, listed.id, file)
    has_knowledge = await inventory.has_knowledge(operation, scope)
    return Exported(**operation.counts_for(Exported), has_knowledge=has_knowledge)


async def _export_journal(operation: Operation, found: Found, file: ArchiveWriter) -> None:
    if found.version <= 1 or found.head.deleted:
        return
    try:
        async for part in copying.parts(found):
            file.add(part)
            _count(operation, part)
    except errors.DataLossError:
        if (now := await heads.reread(found)) and now.has_erased(found):
            message = "a journal was deleted during the export; try again"
            raise errors.ConflictError(message) from None
        raise


async def _export_artifact(
    operation: Operation, scope: Scope, id: str, file: ArchiveWriter
) -> None:
    meta, pieces = await operation.artifact.get(id)
    name = id.removeprefix(scope.artifact_prefix)
    file.add(archive.Artifact(name, meta.content_type, dict(meta.metadata), size_of(meta)))
    try:
        async for piece in transfer.checked(meta, pieces, 0, None, None):
            file.add(archive.Chunk(piece))  # The last one is empty.
            operation.count("bytes_of_artifacts", len(piece))
    except errors.NotFoundError:
        raise errors.ConflictError("an artifact was deleted during the export; try again") from None
    operation.count("artifacts")


async def fork(operation: Operation, source: Found, step: int, uid: str) -> None:
    origin = sha256(f"{source.head.run}/{source.ref(step)}".encode()).hexdigest()
    new_run = NewRun(operation, Head(agent=source.head.agent, run=uid), origin)
    async with aclosing(copying.parts(source, until=step)) as parts:
        start = await anext(parts)  # First, so that a wrong step leaves nothing behind.
        await new_run.begin()
        # Its own generation, so that its refs and idempotency keys are not the source's.
        await new_run.add(replace(start, generation=""))
        async for part in parts:
            await new_run.add(part)
    await new_run.finish()


async def restore(
    operation: Operation, file: ArchiveReader, start: archive.RunStart, uid: str
) -> None:
    blank = Head(agent=start.agent, run=uid, closed=start.closed, outcome=start.outcome)
    new_run = NewRun(operation, blank, file.id)
    await new_run.begin()
    while record := file.read():
        if isinstance(record, archive.Key):
            await new_run.add_key(record)
        elif isinstance(record, archive.LogEvent):
            await new_run.add_log_event(record, start.uid, f"{file.id}-{file.position}")
        elif isinstance(record, archive.Artifact):
            await new_run.add_artifact(record, file)
        elif isinstance(record, Part):
            await new_run.add(record)
        else:
            raise file.damaged()
    await new_run.finish()


class NewRun:
    """A Run that is being copied in. Every write can be repeated."""

    def __init__(self, operation: Operation, blank: Head, origin: str) -> None:
        self._operation = operation
        self._scope = Scope.of_run(blank.run)
        self._site = operation.site(self._scope)
        self._context = operation.context(self._scope)
        self._blank = blank
        self._origin = origin
        self._journal: tuple[Found, Builder] | None = None

    async def begin(self) -> None:
        found = await heads.find(self._site)
        if not found and await inventory.has_written(self._operation, self._scope):
            raise self._exists()
        self._own = await self._claim(self._site, "")
        self._own_head = replace(self._own.head, importing="")

    async def add(self, part: Part) -> None:
        if isinstance(part, JournalStart):
            await self._end_journal()
            found = await self._claim(self._site._replace(name=part.name), part.generation)
            self._own = self._own if part.name else found
            self._journal = found, Builder(found.store, replace(found.head, importing=""))
        if not self._journal:
            raise errors.DataLossError("the export has events outside a journal; export it again")
        await self._journal[1].add(part)
        _count(self._operation, part)

    async def add_key(self, record: archive.Key) -> None:
        left = None if record.expires_at is None else record.expires_at / 1e6 - time.time()
        if left is None or left > 0:
            key, ttl = self._scope.prefix + record.key, left and timedelta(seconds=left)
            stamps = self._stamps(record.metadata)
            # Create-only, so that a copy that was overtaken cannot change the Run once it is live.
            kv = self._operation.kv
            put = kv.put_request(key, record.value, stamps, ttl=ttl or None, if_version=0)
            await Swap(kv, put).run()
            self._operation.count("kv_keys")

    async def add_log_event(self, record: archive.LogEvent, old_uid: str, place: str) -> None:
        session, old = self._scope.prefix + record.session, Scope.of_run(old_uid)
        if old.prefix + record.session == old.mailbox_session(old_uid):
            session = self._scope.mailbox_session(self._blank.run)
        stamps = {mapping.TIME_STAMP: str(record.time)} | self._stamps(record.metadata)
        await self._context.before_append(session)
        await self._operation.episodic.append(
            session,
            record.type,
            record.payload,
            stamps,
            role=record.role,
            dedup_key=mapping.dedup_key(session, events.id_of(stamps) or place),
        )
        self._operation.count("log_events")

    async def add_artifact(self, record: archive.Artifact, file: ArchiveReader) -> None:
        start = file.position

        async def chunks() -> AsyncGenerator[bytes]:
            file.position = start
            while isinstance(chunk := file.read(), archive.Chunk):
                if not chunk.data:
                    return
                yield chunk.data
                self._operation.count("bytes_of_artifacts", len(chunk.data))
            raise file.damaged()

        await self._operation.artifact.put(
            self._scope.artifact_prefix + record.id,
            chunks,
            self._stamps(record.metadata),
            size=record.size,
            content_type=record.content_type,
        )

    async def finish(self) -> None:
        await self._end_journal()
        if self._blank.closed:
            await fencing.raise_to(self._operation.kv, self._scope, Fence(closed=True))
        await self._publish(self._own, self._own_head)

    async def _end_journal(self) -> None:
        if journal := self._journal:
            found, head = journal[0], await journal[1].finish()
            if found.store.site.name:
                await self._publish(found, head)
            else:
                self._own_head = head

    async def _claim(self, site: Site, generation: str) -> Found:
        async def incomplete(found: Found) -> Head:
            # Nobody can have resumed a named journal, since the Run's own head is incomplete.
            is_ours = found.head.attempt == 0 if site.name else found.head.importing == self._origin
            if found.version > 1 and (not is_ours or found.head.closed > self._blank.closed):
                raise self._exists()
            return replace(self._blank, generation=generation, importing=self._origin)

        return await heads.take_over(await heads.find_or_create(site), incomplete)

    async def _publish(self, found: Found, head: Head) -> None:
        swap = heads.swap(found.store, found.version, replace(head, time=heads.now()))
        if isinstance(await swap.run(), Mismatch):
            raise errors.ConflictError(
                f"Run {head.run!r:.80} was closed, or copied by somebody else, meanwhile; "
                "`hived-memory run show` says which",
                run=head.run,
            )

    def _stamps(self, metadata: Mapping[str, str]) -> dict[str, str]:
        return {**metadata, mapping.SCOPE_STAMP: self._scope.mark}

    def _exists(self) -> errors.InvalidInputError:
        return errors.InvalidInputError(
            f"Run {self._blank.run!r:.80} exists already, and is never overwritten; "
            "give the copy another uid",
            run=self._blank.run,
        )
