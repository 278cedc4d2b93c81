"""Values under keys."""

import builtins
import random
import secrets
import time
from collections.abc import AsyncGenerator, Callable, Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import batched
from typing import Any

from hived_memory import errors, mapping
from hived_memory._wire import kv as wire
from hived_memory.clients.creation import Creation
from hived_memory.clients.kv import KVClient
from hived_memory.clients.swap import Mismatch, Swap
from hived_memory.codec import payloads
from hived_memory.codec.payloads import Encoding
from hived_memory.drone.blocking import Blocking, blocking
from hived_memory.drone.context import Context, seconds
from hived_memory.types import Author

MAX_VALUE_BYTES = 3 * 1024 * 1024
_UPDATE_SECONDS = 30
_KEYS_PER_CALL = 1000
_ENCODINGS = {encoding.name.lower(): encoding for encoding in Encoding}


@dataclass(slots=True)
class Item:
    key: str
    value: Any = field(repr=False)
    version: int
    author: Author | None
    expires_at: datetime | None


class AsyncKV:
    """Values under string keys, in one scope. A value is whatever an event's payload can be."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._scope = context.scope
        self._runtime = context.connection.runtime
        self._about = context.connection.about
        with self._about():
            self._client = KVClient(context.connection, context.namespace("kv"))

    async def get(self, key: str) -> Item | None:
        with self._about(key):
            record = await self._client.get(self._scope.kv_key(key))
            return _item(key, record) if record.found else None

    async def get_many(self, keys: Iterable[str]) -> dict[str, Item]:
        """The keys that exist, in the order given."""
        with self._about():
            if isinstance(keys, str):
                raise errors.InvalidInputError("get_many takes a list of keys; use get for one")
            names = {self._scope.kv_key(key): key for key in keys}
            found = {}
            for batch in batched(names, _KEYS_PER_CALL, strict=False):
                for record in await self._client.multi_get(batch):
                    found[record.key] = record
            return {key: _item(key, found[at]) for at, key in names.items() if at in found}

    async def list(self, prefix: str = "") -> builtins.list[Item]:
        """Every item whose key starts with `prefix`, in key order."""
        items = []
        with self._about():
            async for record in self._client.walk(self._scope.kv_scan_prefix(prefix), values=True):
                if (key := _key_of(record, self._scope)).startswith(prefix):
                    items.append(_item(key, record))
        return sorted(items, key=lambda item: item.key)

    async def put(
        self,
        key: str,
        value: object,
        *,
        ttl: float | timedelta | None = None,
        if_version: int | None = None,
    ) -> int:
        """Store a value and return its version. Without `ttl` it never expires.

        `if_version` raises ConflictError unless the key is at that version. 0 means absent.
        """
        with self._about(key):
            self._context.check_writable()
            stored = self._scope.kv_key(key)
            lifetime = None if ttl is None else timedelta(seconds=seconds(ttl, "ttl"))
            data, metadata = self._record(key, stored, *_encode(value))
            if if_version is None:
                put = partial(self._client.put, stored, data, metadata, ttl=lifetime)
                return await self._runtime.finish(put, stored)
            outcome = await self._swap(stored, data, metadata, _check_version(if_version), lifetime)
            if isinstance(outcome, Mismatch):
                raise errors.ConflictError(
                    f"the key is at version {outcome.found.version}, not {if_version}; "
                    "read it again",
                    status="FAILED_PRECONDITION",
                )
            return outcome

    async def delete(self, key: str, *, if_version: int | None = None) -> bool:
        """Whether the key existed."""
        with self._about(key):
            self._context.check_writable()
            stored = self._scope.kv_key(key)
            version = None if if_version is None else _check_version(if_version)
            delete = partial(self._client.delete, stored, if_version=version)
            return await self._runtime.finish(delete, stored)

    async def update(self, key: str, change: Callable[[Any], object]) -> Item:
        """Store `change(value)`, losing nobody's concurrent update. An absent key gives None.

        `change` is called again whenever another writer got in between. An expiry is kept.
        """
        with self._about(key):
            self._context.check_writable()
            stored = self._scope.kv_key(key)
            await self._runtime.take_turn(stored)
            give_up_at, pause = time.monotonic() + _UPDATE_SECONDS, 0.002
            while not (updated := await self._try_update(key, stored, change)):
                if time.monotonic() > give_up_at:
                    raise errors.ConflictError(
                        "others kept changing the key; update it under a lease"
                    )
                await self._runtime.sleep(random.uniform(0, pause))
                pause = min(pause * 2, 0.1)
            return updated

    async def _try_update(
        self, key: str, stored: str, change: Callable[[Any], object]
    ) -> Item | None:
        current = await self._client.get(stored)
        item = _item(key, current)
        encoding, encoded = _encode(change(item.value if current.found else None))
        data, metadata = self._record(key, stored, encoding, encoded)
        ttl = None
        if item.expires_at:
            # Always from the first expiry, or each update would add the time that it took.
            stamp = current.metadata.get(mapping.EXPIRY_STAMP, "")
            expiry = int(stamp) if stamp.isdecimal() else current.expires_at.ToMilliseconds()
            now = await self._client.read_clock(self._scope.clock_key)
            ttl = timedelta(seconds=max(expiry / 1000 - now, 0.001))
            metadata[mapping.EXPIRY_STAMP] = str(expiry)
        outcome = await self._swap(stored, data, metadata, current.version, ttl)
        if isinstance(outcome, Mismatch):
            return None
        value = payloads.decode(encoding, encoded)
        return Item(key, value, outcome, self._context.author, item.expires_at)

    def _record(
        self, key: str, stored: str, encoding: Encoding, data: bytes
    ) -> tuple[bytes, dict[str, str]]:
        metadata = mapping.name_stamp(key, stored, self._scope.kv_prefix)
        metadata.update(self._context.stamps)
        if encoding != Encoding.BYTES:
            metadata[mapping.ENCODING_STAMP] = encoding.name.lower()
        if not data:  # Postgres cannot store an empty value.
            data, metadata[mapping.EMPTY_STAMP] = b"\0", "1"
        return data, metadata

    async def _swap(
        self,
        stored: str,
        data: bytes,
        metadata: dict[str, str],
        version: int,
        ttl: timedelta | None,
    ) -> int | Mismatch:
        # To know our own write after a lost reply.
        metadata[mapping.WRITE_STAMP] = secrets.token_hex(8)
        request = self._client.put_request(stored, data, metadata, ttl=ttl, if_version=version)
        write = (
            Swap(self._client, request)
            if version
            else Creation(self._client, request, self._scope.creation_tickets(stored))
        )
        outcome = await self._runtime.finish(write.run, stored)
        if isinstance(outcome, Mismatch) and outcome.may_have_landed:
            raise errors.UnavailableError(
                "the reply was lost and the key has changed since, so the write may or may "
                "not have landed; read the key to decide"
            )
        return outcome


class KV(Blocking[AsyncKV]):
    __doc__ = AsyncKV.__doc__

    get = blocking(AsyncKV.get)
    get_many = blocking(AsyncKV.get_many)
    list = blocking(AsyncKV.list)
    put = blocking(AsyncKV.put)
    delete = blocking(AsyncKV.delete)
    update = blocking(AsyncKV.update)


async def walk(kv: AsyncKV, prefix: str, *, expect: int) -> AsyncGenerator[Item]:
    """What `kv.list` returns, for a caller that may stop after about so many."""
    scope, after, limit = kv._scope, "", min(expect, _KEYS_PER_CALL)
    start = scope.kv_scan_prefix(prefix)
    while True:
        page = await kv._client.scan(start, values=True, after=after, limit=limit)
        for record in page:
            if (key := _key_of(record, scope)).startswith(prefix):
                yield _item(key, record)
        if len(page) < limit:
            return
        after, limit = page[-1].key, min(2 * limit, _KEYS_PER_CALL)


async def keys(kv: AsyncKV, prefix: str) -> list[str]:
    """The keys that `kv.list` would return, without fetching their values."""
    scope = kv._scope
    records = kv._client.walk(scope.kv_scan_prefix(prefix), values=False)
    found = [_key_of(record, scope) async for record in records]
    return [key for key in found if key.startswith(prefix)]


def _key_of(record: wire.KVItem, scope: mapping.Scope) -> str:
    return mapping.name_of(record.key, scope.kv_prefix, record.metadata)


def _item(key: str, record: wire.GetResponse | wire.KVItem) -> Item:
    metadata = record.metadata
    value = b"" if mapping.EMPTY_STAMP in metadata else record.value
    if mapping.ENCODING_STAMP in metadata:
        if (stamp := metadata[mapping.ENCODING_STAMP]) not in _ENCODINGS:
            raise errors.ConfigError(
                f"the value has the encoding {stamp[:40]!r}, which a newer hived-memory wrote; "
                "upgrade to read it",
                key=key,
            )
        value = payloads.decode(_ENCODINGS[stamp], value)
    return Item(
        key,
        value,
        record.version,
        mapping.author_of(metadata),
        record.expires_at.ToDatetime(UTC) if record.HasField("expires_at") else None,
    )


def _encode(value: object) -> tuple[Encoding, bytes]:
    if isinstance(value, bytes | bytearray | memoryview):
        value = bytes(value)
    encoding, data = payloads.encode(value, "value")
    if len(data) > MAX_VALUE_BYTES:
        raise errors.LimitError(
            f"a kv value of {len(data):,} bytes is over the limit of {MAX_VALUE_BYTES:,}; "
            "store it in artifacts"
        )
    return encoding, data


def _check_version(version: int) -> int:
    if type(version) is not int or not 0 <= version < 2**63:
        raise errors.InvalidInputError(f"if_version must be 0 or a version, not {version!r:.40}")
    return version
