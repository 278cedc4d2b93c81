"""The artifact block. Bytes go to a new blob, and one row's change then makes it the artifact."""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from hashlib import sha256
from typing import BinaryIO, NamedTuple
from uuid import uuid4

from hived_memory._wire import artifact
from hived_memory.mapping import FILE_NAME, SCOPE_STAMP
from hived_memory.server.call import StatusError
from hived_memory.server.stub.store import DriverError, Store, has_all, invalid, quoted
from hived_memory.server.stub.times import set_instant

_PAGE = 256


class Upload(NamedTuple):
    init: artifact.PutInit
    chunks: Iterable[bytes]


def chunks_of(messages: Iterable[artifact.PutRequest]) -> Iterator[bytes]:
    for message in messages:
        if not message.HasField("chunk"):
            raise DriverError(
                "rpc error: code = InvalidArgument desc = non-first message must be PutChunk"
            )
        yield message.chunk.data


def name_problem(name: str, kind: str = "id") -> str | None:
    """Why mindD would not make a file name of this, if it would not."""
    if name in (".", ".."):
        return f"artifact: {kind} {quoted(name)} is not a valid artifact {kind}"
    if FILE_NAME.fullmatch(name):
        return None
    return f"artifact: {kind} must match ^{FILE_NAME.pattern}$"


def _check_id(id: str) -> None:
    if problem := name_problem(id):
        raise invalid(problem)


class Artifacts(Store):
    table = "artifacts"
    chunk_bytes = 512 * 1024

    def put(self, space: str, upload: Upload) -> artifact.PutResponse:
        init = upload.init
        meta = artifact.ArtifactMeta(id=init.id or str(uuid4()), content_type=init.content_type)
        meta.metadata.MergeFrom(init.metadata)
        self.check_upload(meta)
        self.save(space, meta, upload.chunks)
        ref = artifact.ArtifactRef(
            id=meta.id,
            size=meta.size,
            content_type=init.content_type,
            sha256=meta.sha256,
            created_at=meta.created_at,
        )
        return artifact.PutResponse(ref=ref)

    def get(self, space: str, request: artifact.GetRequest) -> Iterator[artifact.GetResponse]:
        _check_id(request.id)
        try:
            opened = self.open(space, request.id)
        except (OSError, DriverError) as error:
            raise DriverError(getattr(error, "strerror", str(error)), step="open") from error
        if opened is None:
            raise StatusError("NOT_FOUND", f"artifact {quoted(request.id)} not found")
        meta, size, file = opened
        with file:
            yield artifact.GetResponse(header=artifact.GetHeader(meta=meta))
            part = self.part(request, size)
            file.seek(part.start)
            for position in part[:: self.chunk_bytes]:
                wanted = min(self.chunk_bytes, part.stop - position)
                reply = artifact.GetResponse()
                reply.chunk.data = data = file.read(wanted)
                if len(data) < wanted:
                    raise DriverError("the artifact's file has been cut short", step="read")
                yield reply

    def stat(self, space: str, request: artifact.StatRequest) -> artifact.StatResponse:
        _check_id(request.id)
        meta = self.describe(space, request.id)
        return artifact.StatResponse(found=meta is not None, meta=meta)

    def delete(self, space: str, request: artifact.DeleteRequest) -> artifact.DeleteResponse:
        _check_id(request.id)
        return artifact.DeleteResponse(existed=self.remove(space, request.id))

    def list(self, space: str, request: artifact.ListRequest) -> Iterator[artifact.ArtifactMeta]:
        filter = dict(request.filter)
        sent = 0
        for meta in self.after(space, request.start_after, filter.get(SCOPE_STAMP)):
            if has_all(meta.metadata, filter):
                yield meta
                if (sent := sent + 1) == request.limit:
                    return

    # The rest is storage, and what a driver may do in its own way.

    def check_upload(self, meta: artifact.ArtifactMeta) -> None:
        _check_id(meta.id)

    def part(self, request: artifact.GetRequest, size: int) -> range:
        return range(size)[request.offset :][: request.length or None]

    def save(self, space: str, meta: artifact.ArtifactMeta, chunks: Iterable[bytes]) -> None:
        """Store the bytes, and fill in `meta` with their size, digest and time."""
        digest = sha256()

        def measured() -> Iterator[bytes]:
            for chunk in chunks:
                digest.update(chunk)
                meta.size += len(chunk)
                yield chunk

        def record(blob: str) -> None:
            meta.sha256 = digest.hexdigest()
            set_instant(meta.created_at, self.now())
            row = (space, meta.id, meta.metadata.get(SCOPE_STAMP), blob, meta.SerializeToString())
            try:
                self._change(space, meta.id, "REPLACE INTO artifacts VALUES (?, ?, ?, ?, ?)", row)
            except sqlite3.Error:  # After any other error, the row may be there.
                self.db.blobs.remove(blob)
                raise

        self.db.blobs.write(measured(), record)

    def open(self, space: str, id: str) -> tuple[artifact.ArtifactMeta, int, BinaryIO] | None:
        """The header, the number of bytes and the bytes, all of one version."""
        with self.db.lock:
            while row := self._row(space, id):
                blob, meta = row
                try:
                    return meta, meta.size, self.db.blobs.open(blob)
                except FileNotFoundError:
                    if self._row(space, id) == row:  # Or another process has just replaced it.
                        raise
        return None

    def describe(self, space: str, id: str) -> artifact.ArtifactMeta | None:
        row = self._row(space, id)
        return row[1] if row else None

    def remove(self, space: str, id: str) -> bool:
        statement = "DELETE FROM artifacts WHERE space = ? AND id = ?"
        return self._change(space, id, statement, (space, id))

    def after(self, space: str, id: str, scope: str | None) -> Iterator[artifact.ArtifactMeta]:
        """Artifacts in order of id. Given a scope, those of other scopes may be left out."""
        source = "artifacts WHERE"
        if scope is not None:
            source = "artifacts INDEXED BY artifacts_by_scope WHERE scope = :scope AND"
        query = (
            f"SELECT id, meta FROM {source} space = :space AND id > :id ORDER BY id LIMIT {_PAGE}"
        )
        while True:
            with self.db.lock:
                rows = self.db.execute(query, {"space": space, "id": id, "scope": scope}).fetchall()
            yield from (artifact.ArtifactMeta.FromString(meta) for _, meta in rows)
            if len(rows) < _PAGE:
                return
            id = rows[-1][0]

    def _change(self, space: str, id: str, statement: str, values: Sequence[object]) -> bool:
        """Whether the artifact existed. Its old blob goes only once the change is on the disk."""

        def write() -> str | None:
            old = self._row(space, id)
            self.db.execute(statement, values)
            return old[0] if old else None

        if old_blob := self.db.write(write):
            self.db.blobs.remove(old_blob)
        return old_blob is not None

    def _row(self, space: str, id: str) -> tuple[str, artifact.ArtifactMeta] | None:
        with self.db.lock:
            query = "SELECT blob, meta FROM artifacts WHERE space = ? AND id = ?"
            row = self.db.execute(query, (space, id)).fetchone()
        return (row[0], artifact.ArtifactMeta.FromString(row[1])) if row else None
