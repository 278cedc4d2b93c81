"""What a careful user writes by hand: bare calls, one after another, with state as JSON."""

import inspect
import os
import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import grpc
import httpx
import msgspec

from hived_memory import Event, Grant, rpcs
from hived_memory._wire import artifact, episodic, kv
from hived_memory.mapping import Scope


async def done(result: Any) -> Any:
    """The result of a call, whichever kind of handle made it."""
    return await result if inspect.isawaitable(result) else result


class Baseline(ABC):
    """Each method returns its result, or on asyncio an awaitable of it."""

    def __init__(self, grant: Grant) -> None:
        self._scope = Scope.of_run(grant.run.uid)
        self._headers = ((rpcs.TOKEN_HEADER, grant.token),)

    @staticmethod
    def connect(grant: Grant, *, is_async: bool) -> Baseline:
        if grant.endpoint.startswith("http"):
            return _Http(grant)
        if grant.endpoint.startswith("sqlite"):
            return _Sqlite(grant)
        return _Grpc(grant, grpc.aio if is_async else grpc)

    @abstractmethod
    def put(self, key: str, value: bytes) -> Any: ...
    @abstractmethod
    def get(self, key: str) -> Any:
        """Something with a `value`."""

    @abstractmethod
    def append(self, type: str, payload: object) -> Any: ...
    @abstractmethod
    def upload(self, chunks: Iterable[bytes]) -> Any: ...
    @abstractmethod
    def close(self) -> Any: ...

    def put_state(self, state: object) -> Any:
        return self.put("state", msgspec.json.encode(state))

    def step(self, state: object, events: Iterable[Event]) -> Any:
        async def in_order() -> None:
            await done(self.put_state(state))
            for event in events:
                await done(self.append(event.type, event.payload))

        return in_order()


class _Grpc(Baseline):
    def __init__(self, grant: Grant, api: Any) -> None:
        super().__init__(grant)
        options = [("grpc.default_authority", "localhost"), ("grpc.use_local_subchannel_pool", 1)]
        self._channel = api.insecure_channel(grant.endpoint, options)
        self._put, self._get, self._append, self._upload = (
            (self._channel.stream_unary if rpc.uploads else self._channel.unary_unary)(
                rpc.path, rpc.request.SerializeToString, rpc.reply.FromString, True
            )
            for rpc in (rpcs.KV_PUT, rpcs.KV_GET, rpcs.EPISODIC_APPEND, rpcs.ARTIFACT_PUT)
        )

    def put(self, key: str, value: bytes) -> Any:
        request = kv.PutRequest(namespace="hived", key=self._scope.kv_prefix + key, value=value)
        return self._put(request, timeout=30, metadata=self._headers)

    def get(self, key: str) -> Any:
        request = kv.GetRequest(namespace="hived", key=self._scope.kv_prefix + key)
        return self._get(request, timeout=30, metadata=self._headers)

    def append(self, type: str, payload: object) -> Any:
        request = episodic.AppendRequest(
            namespace="hived",
            session_id=f"{self._scope.prefix}baseline",
            type=type,
            payload=msgspec.json.encode(payload),
        )
        return self._append(request, timeout=30, metadata=self._headers)

    def upload(self, chunks: Iterable[bytes]) -> Any:
        def requests() -> Iterator[artifact.PutRequest]:
            id = f"{self._scope.artifact_prefix}baseline"
            yield artifact.PutRequest(init=artifact.PutInit(namespace="hived", id=id))
            for chunk in chunks:
                yield artifact.PutRequest(chunk=artifact.PutChunk(data=chunk))

        return self._upload(requests(), timeout=300, metadata=self._headers)

    def close(self) -> Any:
        return self._channel.close()


class _Reply(msgspec.Struct):
    value: bytes = b""


class _Http(Baseline):
    """Hand-made JSON on httpx, which is all that a gateway user has."""

    def __init__(self, grant: Grant) -> None:
        super().__init__(grant)
        self._client = httpx.Client(
            base_url=grant.endpoint, headers=self._headers, trust_env=False, timeout=300
        )

    def put(self, key: str, value: bytes) -> Any:
        return self._post(rpcs.KV_PUT, key=self._scope.kv_prefix + key, value=value)

    def get(self, key: str) -> Any:
        return self._post(rpcs.KV_GET, key=self._scope.kv_prefix + key)

    def append(self, type: str, payload: object) -> Any:
        session, encoded = f"{self._scope.prefix}baseline", msgspec.json.encode(payload)
        return self._post(rpcs.EPISODIC_APPEND, sessionId=session, type=type, payload=encoded)

    def upload(self, chunks: Iterable[bytes]) -> Any:
        def body() -> Iterator[bytes]:
            id = f"{self._scope.artifact_prefix}baseline"
            yield msgspec.json.encode({"init": {"namespace": "hived", "id": id}})
            for chunk in chunks:
                yield msgspec.json.encode({"chunk": {"data": chunk}})

        return self._client.post(rpcs.ARTIFACT_PUT.path, content=body()).raise_for_status()

    def close(self) -> None:
        self._client.close()

    def _post(self, rpc: rpcs.Rpc[Any, Any], **fields: str | bytes) -> Any:
        reply = self._client.post(
            rpc.path, content=msgspec.json.encode({"namespace": "hived", **fields})
        )
        return msgspec.json.decode(reply.raise_for_status().content, type=_Reply)


class _Sqlite(Baseline):
    """A file beside ours, in which each write is on the disk when it returns, as in ours."""

    def __init__(self, grant: Grant) -> None:
        super().__init__(grant)
        self._path = Path(grant.endpoint.removeprefix("sqlite:///")).with_name("baseline.db")
        self._db = sqlite3.connect(self._path, isolation_level=None)
        self._db.executescript("""
            PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;
            CREATE TABLE IF NOT EXISTS kv (key PRIMARY KEY, value, version);
            CREATE TABLE IF NOT EXISTS events (session, type, payload);
            CREATE INDEX IF NOT EXISTS by_session ON events (session);
        """)

    def put(self, key: str, value: bytes) -> None:
        # The version makes it a write: SQLite skips one that changes nothing.
        self._db.execute(
            "INSERT INTO kv VALUES (?1, ?2, 1) "
            "ON CONFLICT DO UPDATE SET value = ?2, version = version + 1",
            (self._scope.kv_prefix + key, value),
        )

    def get(self, key: str) -> Any:
        rows = self._db.execute("SELECT value FROM kv WHERE key = ?", [self._scope.kv_prefix + key])
        return SimpleNamespace(value=(rows.fetchone() or [b""])[0])

    def append(self, type: str, payload: object) -> None:
        row = self._scope.prefix, type, msgspec.json.encode(payload)
        self._db.execute("INSERT INTO events VALUES (?, ?, ?)", row)

    def step(self, state: object, events: Iterable[Event]) -> None:
        with self._db:
            self._db.execute("BEGIN")
            self.put_state(state)
            for event in events:
                self.append(event.type, event.payload)

    def upload(self, chunks: Iterable[bytes]) -> None:
        with (draft := self._path.with_suffix(".draft")).open("wb") as file:
            file.writelines(chunks)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self._path.with_suffix(".artifact"))
        folder = os.open(self._path.parent, os.O_RDONLY)
        os.fsync(folder)
        os.close(folder)

    def close(self) -> None:
        self._db.close()
