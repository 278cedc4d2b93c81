"""mindD's fs and s3 drivers, which make paths of tenants, namespaces and ids."""

import json
import re
import time
from base64 import b64encode
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import BinaryIO

import msgspec

from hived_memory._wire import artifact
from hived_memory.rpcs import MAX_MESSAGE_BYTES
from hived_memory.server.stub.artifact import Artifacts, name_problem
from hived_memory.server.stub.quirks.options import is_staged, seconds
from hived_memory.server.stub.store import TENANT_SEPARATOR, DriverError
from hived_memory.server.stub.times import instant, set_instant

_MAX_SIDECAR_BYTES = 6 * MAX_MESSAGE_BYTES  # What the largest metadata can take as JSON.
_MAX_S3_METADATA_BYTES = 2048
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")


class MinddArtifacts(Artifacts):
    chunk_bytes = 64 * 1024


class _InPaths(MinddArtifacts):
    def count(self, space: str) -> int | None:
        return None

    def check_upload(self, meta: artifact.ArtifactMeta) -> None:
        if problem := name_problem(meta.id):
            raise DriverError(problem)


def _checked(space: str) -> str:
    for name, kind in zip(space.split(TENANT_SEPARATOR, 1), ("namespace", "tenant"), strict=False):
        if problem := name_problem(name, kind):
            raise DriverError(problem)
    return space


class _Sidecar(msgspec.Struct):
    id: str = ""
    size: int = 0
    contenttype: str = ""
    sha256: str = ""
    metadata: dict[str, str] | None = None
    micros: int = 0


class FsArtifacts(_InPaths):
    """Uses the plain store as a file system, and lays artifacts out in it as the driver does.

    `X` holds the bytes and `X.json` the metadata, so the clashes between ids come by themselves.
    """

    def _path(self, space: str, name: str, suffix: str = "") -> tuple[str, str]:
        folder = f"{TENANT_SEPARATOR}fs/{self.namespace.backend}/{_checked(space)}"
        if name.startswith(".."):  # A file's folder is named after its first two characters.
            folder = folder.removesuffix(space)
        return folder, f"{name[:2]}/{name}{suffix}"

    def _write(self, folder: str, path: str, chunks: Iterable[bytes]) -> artifact.ArtifactMeta:
        file = artifact.ArtifactMeta(id=path)
        super().save(folder, file, chunks)
        return file

    def save(self, space: str, meta: artifact.ArtifactMeta, chunks: Iterable[bytes]) -> None:
        file = self._write(*self._path(space, meta.id), chunks)
        meta.size, meta.sha256 = file.size, file.sha256
        meta.created_at.CopyFrom(file.created_at)
        described = (meta.id, meta.size, meta.content_type, meta.sha256, dict(meta.metadata))
        sidecar = msgspec.json.encode(_Sidecar(*described, instant(meta.created_at)))
        super().remove(*self._path(space, meta.id, ".json.tmp"))
        self._write(*self._path(space, meta.id, ".json"), [sidecar])

    def describe(self, space: str, id: str) -> artifact.ArtifactMeta | None:
        if (opened := super().open(*self._path(space, id, ".json"))) is None:
            return None
        with opened[2] as file:
            text = file.read(min(opened[1], _MAX_SIDECAR_BYTES))
        try:
            # Go matches a JSON key to a field in any case.
            fields = {key.lower(): value for key, value in json.loads(text).items()}
            sidecar = msgspec.convert(fields, _Sidecar)
            meta = artifact.ArtifactMeta(
                id=sidecar.id,
                size=sidecar.size,
                content_type=sidecar.contenttype,
                sha256=sidecar.sha256,
                metadata=sidecar.metadata,
            )
            set_instant(meta.created_at, sidecar.micros)
        except ValueError, AttributeError, RecursionError, msgspec.ValidationError:
            raise DriverError("artifact/fs: unmarshal meta: not an artifact's metadata") from None
        return meta

    def open(self, space: str, id: str) -> tuple[artifact.ArtifactMeta, int, BinaryIO] | None:
        meta = self.describe(space, id)
        if meta is None or (opened := super().open(*self._path(space, id))) is None:
            return None
        return meta, opened[1], opened[2]

    def remove(self, space: str, id: str) -> bool:
        if existed := super().remove(*self._path(space, id)):
            super().remove(*self._path(space, id, ".json"))
        return existed

    def after(self, space: str, id: str, scope: str | None) -> Iterator[artifact.ArtifactMeta]:
        """Every `.json` file that parses is an entry, under whatever id it claims."""
        folder, _ = self._path(space, "")
        found = []
        for file in super().after(folder, "", None):
            name = file.id.partition("/")[2]
            if name.endswith(".json") and (name := name.removesuffix(".json")) > id:
                with suppress(DriverError):
                    found.append(self.describe(space, name))
        return iter(sorted(filter(None, found), key=lambda meta: meta.id))


class S3Artifacts(_InPaths):
    """Metadata travels as HTTP headers, sent before the digest is known."""

    def start(self) -> None:
        self._latency = seconds(self.namespace, "stub_latency", 0)
        self._has_bucket = not is_staged(self.namespace.options, "missing_bucket")
        host = str(self.namespace.options.get("endpoint")).partition(":")[0]
        self._is_aws = host.endswith((".amazonaws.com", ".amazonaws.com.cn"))

    def _check_bucket(self, step: str) -> None:
        """A HEAD cannot tell a missing bucket from a missing object, so only these two fail."""
        if not self._has_bucket:
            raise DriverError(f"artifact/s3: {step}: The specified bucket does not exist")

    def save(self, space: str, meta: artifact.ArtifactMeta, chunks: Iterable[bytes]) -> None:
        _checked(space)
        self._check_bucket("put")
        if self._is_aws and TENANT_SEPARATOR in space:  # AWS repeats the key in its XML reply.
            raise DriverError(
                "artifact/s3: put: XML syntax error on line 2: illegal character code U+001F"
            )
        headers = dict(meta.metadata)
        if not all(map(_HEADER_NAME.fullmatch, headers)):
            raise DriverError("artifact/s3: invalid header field name")
        if any(map(_CONTROL_CHARACTER.search, [meta.content_type, *headers.values()])):
            raise DriverError("artifact/s3: invalid header field value")
        sent = {f"user-{key}": value for key, value in headers.items()} | {
            "sha256": "",
            "content-type": meta.content_type,
            "created-at": "2026-01-02T15:04:05.999999999Z",
        }
        spelled = "".join(f"x-amz-meta-mindd-{key}{value}" for key, value in sent.items())
        if len(spelled.encode()) > _MAX_S3_METADATA_BYTES:
            raise DriverError(
                "artifact/s3: put: Your metadata headers exceed the maximum allowed metadata size"
            )
        meta.content_type = meta.content_type or "application/octet-stream"
        meta.metadata.clear()
        # Of two keys that differ in case either may win. Here the one with capitals does.
        for key in sorted(headers, reverse=True):
            value = headers[key].strip(" \t")
            if not value.isascii():
                value = f"=?UTF-8?B?{b64encode(value.encode()).decode()}?="
            meta.metadata[key.lower()] = value
        super().save(space, meta, chunks)

    def part(self, request: artifact.GetRequest, size: int) -> range:
        if request.offset >= size and (request.offset or request.length):
            raise DriverError("artifact/s3: InvalidRange", step="read")
        return super().part(request, size)

    def describe(self, space: str, id: str) -> artifact.ArtifactMeta | None:
        meta = super().describe(_checked(space), id)
        return meta and _without_digest(meta)

    def open(self, space: str, id: str) -> tuple[artifact.ArtifactMeta, int, BinaryIO] | None:
        opened = super().open(_checked(space), id)
        return opened and (_without_digest(opened[0]), opened[1], opened[2])

    def remove(self, space: str, id: str) -> bool:
        return super().remove(_checked(space), id)

    def after(self, space: str, id: str, scope: str | None) -> Iterator[artifact.ArtifactMeta]:
        """Each object costs a HEAD, whether or not it matches the filter."""
        self._check_bucket("list")
        for meta in super().after(_checked(space), id, None if self._latency else scope):
            if self._latency:
                time.sleep(self._latency)
            yield _without_digest(meta)


def _without_digest(meta: artifact.ArtifactMeta) -> artifact.ArtifactMeta:
    meta.ClearField("sha256")
    return meta
