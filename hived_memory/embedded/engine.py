"""The chain that answers calls on one data file. A process has one for each file that it uses."""

import os
import threading
import time
from datetime import datetime
from pathlib import Path
from typing import Any
from weakref import WeakSet, WeakValueDictionary

from hived_memory import mapping
from hived_memory.errors import ConfigError, TokenError, UsageError
from hived_memory.grant import read_claims
from hived_memory.server.auth import Authenticator
from hived_memory.server.call import Clock, Layer
from hived_memory.server.confinement import confine
from hived_memory.server.fence import LOCAL_TRUST, Gate
from hived_memory.server.news import News
from hived_memory.server.stub.backend import PLAIN_STORES, StubBackend
from hived_memory.server.stub.database import Database, unusable
from hived_memory.server.stub.store import Namespace, Store


class Engine:
    """intercept > auth > confinement > fence > news > backend"""

    def __init__(self, path: Path, clock: Clock, intercept: Layer | None) -> None:
        self.db = Database(path)
        self.file = _identity(path)
        self.users: WeakSet[User] = WeakSet()
        self.news = News(_AnyNamespace(self.db, clock))
        chain = confine(Gate(self.news, mapping.DEFAULT_NAMESPACE, LOCAL_TRUST, clock))
        chain = Authenticator(_Unverified(), clock=clock).layer(chain)
        self.handle = intercept(chain) if intercept else chain


class _Unverified:
    """Whoever can open the file can change all of it, so a signature would prove nothing."""

    def verify(self, token: str, now: float) -> tuple[dict[str, Any], float]:
        claims = read_claims(token)
        try:
            return claims, datetime.fromisoformat(claims["exp"]).timestamp()
        except KeyError, TypeError, ValueError:
            raise TokenError("`exp' is not a time") from None


class _AnyNamespace(StubBackend):
    """A file has no config, so it has every namespace that a grant names."""

    def __init__(self, db: Database, clock: Clock) -> None:
        super().__init__(())
        self._db, self._clock = db, clock

    def _undeclared(self, block: str, name: str) -> Store:
        store = PLAIN_STORES[block](self._db, self._clock, Namespace(block, name))
        return self._stores.setdefault((block, name), store)


_lock = threading.RLock()
_engines: WeakValueDictionary[tuple[int, int] | None, Engine] = WeakValueDictionary()
_inherited: list[Engine] = []
"""A parent's connections, which its forked child may neither use nor close."""


class User:
    """Keeps a file's engine open. Users share it, and so share its flushes."""

    def __init__(self) -> None:
        self.engine: Engine | None = None
        self.is_closed = False

    def open(
        self, path: Path, *, create: bool, clock: Clock = time.time, intercept: Layer | None = None
    ) -> Engine:
        """`clock` and `intercept` are for tests, and count if this is the file's first user."""
        with _lock:
            if self.is_closed:
                raise UsageError("the handle was closed during the call")
            if not (file := _identity(path)) and not create:
                raise ConfigError(f"there is no data file {path}; check the path", path=str(path))
            engine = self.engine or _engines.get(file) or Engine(path, clock, intercept)
            if engine in _inherited:
                raise UsageError(
                    f"{path} was open when this process forked, and SQLite cannot use it in the "
                    "child; start children with multiprocessing's 'spawn' method"
                )
            engine.users.add(self)
            self.engine = _engines[engine.file] = engine
            return engine

    def close(self) -> None:
        """The last user's close folds the log into the file, which is then whole by itself."""
        with _lock:
            engine, self.engine, self.is_closed = self.engine, None, True
            if engine and engine not in _inherited:
                engine.users.discard(self)
                if not engine.users:
                    _engines.pop(engine.file, None)
                    engine.news.close()
                    engine.db.close()


def _identity(path: Path) -> tuple[int, int] | None:
    """The same for every name of one file, and different for a new file of the same name."""
    try:
        found = path.stat()
    except FileNotFoundError:
        return None
    except OSError as error:
        raise unusable(path, error) from None
    return found.st_dev, found.st_ino


def _disown_engines() -> None:
    global _lock
    _lock = threading.RLock()
    _inherited.extend(_engines.values())


os.register_at_fork(after_in_child=_disown_engines)
