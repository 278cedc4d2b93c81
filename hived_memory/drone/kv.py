"""Values under keys."""

import builtins
import random
import secrets
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from hived_memory import errors, mapping
from hived_memory._wire import kv as wire
from hived_memory.clients.kv import KVClient
from hived_memory.clients.swap import Mismatch, Swap
from hived_memory.drone.blocking import Blocking, blocking
from hived_memory.drone.context import Context, seconds
from hived_memory.drone.lease import AsyncLease
from hived_memory.types import Author

MAX_VALUE_BYTES = 3 * 1024 * 1024
_UPDATE_SECONDS = 30
_KEYS_PER_CALL = 1000
_EMPTY_STAMP = "hived-empty"
_EXPIRY_STAMP = "hived-expiry"
_WRITE_STAMP = "hived-write"


@dataclass(slots=True)
class Item:
    key: str
    value: bytes = field(repr=False)
    version: int
    author: Author | None
    expires_at: datetime | None


class _OverwroteError(errors.ConflictError):
    """A create-only write lost Postgres's race, and replaced the winner's value."""


class AsyncKV:
    """Bytes under string keys, in one scope."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._scope = context.scope
        self._client = KVClient(context.connection, context.namespace("kv"))

    async def get(self, key: str) -> Item | None:
        record = await self._client.get(self._scope.kv_key(key))
        return _item(key, record) if record.found else None

    async def get_many(self, keys: Iterable[str]) -> dict[str, Item]:
        """The keys that exist, in the order given."""
        if isinstance(keys, str):
            raise errors.InvalidInputError("get_many takes a list of keys; use get for one")
        names = {self._scope.kv_key(key): key for key in keys}
        stored, found = [*names], {}
        for start in range(0, len(stored), _KEYS_PER_CALL):
            for record in await self._client.multi_get(stored[start : start + _KEYS_PER_CALL]):
                found[record.key] = record
        return {key: _item(key, found[stored]) for stored, key in names.items() if stored in found}

    async def list(self, prefix: str = "") -> builtins.list[Item]:
        """Every item whose key starts with `prefix`, in key order."""
        items = []
        async for record in self._client.walk(self._scope.kv_scan_prefix(prefix), values=True):
            key = mapping.name_of(record.key, self._scope.kv_prefix, record.metadata)
            if key.startswith(prefix):
                items.append(_item(key, record))
        return sorted(items, key=lambda item: item.key)

    async def put(
        self,
        key: str,
        value: bytes,
        *,
        ttl: float | timedelta | None = None,
        if_version: int | None = None,
    ) -> int:
        """Store a value and return its version. Without `ttl` it never expires.

        `if_version` raises ConflictError unless the key is at that version. 0 means absent, and is
        no lock on Postgres, where two racers can both create the key: use `update` or a lease.
        """
        return await self._put(key, value, ttl, if_version, {})

    async def _put(
        self,
        key: str,
        value: bytes,
        ttl: float | timedelta | None,
        if_version: int | None,
        metadata: dict[str, str],
    ) -> int:
        self._context.check_writable()
        stored = self._scope.kv_key(key)
        lifetime = None if ttl is None else timedelta(seconds=seconds(ttl, "ttl"))
        metadata |= mapping.name_stamp(key, stored, self._scope.kv_prefix)
        metadata.update(self._context.stamps)
        if not (value := _check_value(value)):  # Postgres cannot store an empty value.
            value, metadata[_EMPTY_STAMP] = b"\0", "1"
        if if_version is None:
            return await self._client.put(stored, value, metadata, ttl=lifetime)

        metadata[_WRITE_STAMP] = secrets.token_hex(8)  # To know our own write after a lost reply.
        outcome = await Swap(
            self._client,
            stored,
            value,
            metadata,
            ttl=lifetime,
            if_version=_check_version(if_version),
        ).run()
        if isinstance(outcome, Mismatch):
            if outcome.may_have_landed:
                raise errors.UnavailableError(
                    "the reply was lost and the key has changed since, so the write may or may "
                    "not have landed; read the key to decide"
                )
            raise errors.ConflictError(
                f"the key is at version {outcome.found.version}, not {if_version}; read it again",
                status="FAILED_PRECONDITION",
            )
        if if_version == 0 and outcome > 1:
            raise _OverwroteError(
                "another writer created the key at the same moment, and Postgres let this write "
                "replace that value; create shared keys with update(), with the lease block granted"
            )
        return outcome

    async def delete(self, key: str, *, if_version: int | None = None) -> bool:
        """Whether the key existed."""
        self._context.check_writable()
        version = None if if_version is None else _check_version(if_version)
        return await self._client.delete(self._scope.kv_key(key), if_version=version)

    async def update(self, key: str, change: Callable[[bytes | None], bytes]) -> Item:
        """Store `change(value)`, losing nobody's concurrent update. An absent key gives None.

        `change` is called again whenever another writer got in between. An expiry is kept.
        """
        give_up_at = time.monotonic() + _UPDATE_SECONDS
        pause = 0.002
        while True:
            current = await self._client.get(self._scope.kv_key(key))
            if not current.found and self._context.is_granted("lease"):
                updated = await self._create(key, change)
            else:
                updated = await self._replace(key, current, change)
            if updated:
                return updated
            if time.monotonic() > give_up_at:
                raise errors.ConflictError("others kept changing the key; update it under a lease")
            await self._context.connection.runtime.sleep(random.uniform(0, pause))
            pause = min(pause * 2, 0.1)

    async def _create(self, key: str, change: Callable[[bytes | None], bytes]) -> Item | None:
        """Under a lease, which unlike a create-only write is atomic on every driver."""
        lease = AsyncLease(self._context, self._scope.creation_lease_key(key), ttl=10, wait=1)
        try:
            await lease.acquire()
        except errors.LeaseHeldError:
            return None
        except errors.ConfigError as error:
            if error.status != "NOT_FOUND":  # A mindD without leases has only the plain write.
                raise
        try:
            return await self._replace(key, await self._client.get(self._scope.kv_key(key)), change)
        finally:
            with suppress(errors.LeaseLostError):  # The write's own version has told what counts.
                await lease.release()

    async def _replace(
        self, key: str, current: wire.GetResponse, change: Callable[[bytes | None], bytes]
    ) -> Item | None:
        item = _item(key, current)
        value = change(item.value if current.found else None)
        ttl, metadata = None, {}
        if item.expires_at:
            # Always from the first expiry, or each update would add the two clocks' difference.
            stamp = current.metadata.get(_EXPIRY_STAMP, "")
            expiry = int(stamp) if stamp.isdecimal() else current.expires_at.ToMilliseconds()
            ttl, metadata = max(expiry / 1000 - time.time(), 0.001), {_EXPIRY_STAMP: str(expiry)}
        try:
            version = await self._put(key, value, ttl, current.version, metadata)
        except _OverwroteError:
            raise
        except errors.ConflictError:
            return None
        return Item(key, value, version, self._context.author, item.expires_at)


class KV(Blocking[AsyncKV]):
    __doc__ = AsyncKV.__doc__

    get = blocking(AsyncKV.get)
    get_many = blocking(AsyncKV.get_many)
    list = blocking(AsyncKV.list)
    put = blocking(AsyncKV.put)
    delete = blocking(AsyncKV.delete)
    update = blocking(AsyncKV.update)


def _item(key: str, record: wire.GetResponse | wire.KVItem) -> Item:
    metadata = record.metadata
    return Item(
        key,
        b"" if _EMPTY_STAMP in metadata else record.value,
        record.version,
        mapping.author_of(metadata),
        record.expires_at.ToDatetime(UTC) if record.HasField("expires_at") else None,
    )


def _check_value(value: bytes) -> bytes:
    if not isinstance(value, bytes | bytearray | memoryview):
        raise errors.InvalidInputError(
            f"a kv value must be bytes, not {type(value).__name__}; encode it first"
        )
    if len(value := bytes(value)) > MAX_VALUE_BYTES:
        raise errors.LimitError(
            f"a kv value of {len(value):,} bytes is over the limit of {MAX_VALUE_BYTES:,}; "
            "store it in artifacts"
        )
    return value


def _check_version(version: int) -> int:
    if type(version) is not int or not 0 <= version < 2**63:
        raise errors.InvalidInputError(f"if_version must be 0 or a version, not {version!r:.40}")
    return version
