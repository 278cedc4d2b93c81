"""A server's log: one line per record, written off the calling thread."""

import json
import threading
import time
from collections import deque
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, TextIO

from hived_memory.server.config import Logging

DEBUG, INFO, WARN, ERROR = range(4)
_LEVELS = ("DEBUG", "INFO", "WARN", "ERROR")
_MAX_BACKLOG = 100_000
_FLUSH_SECONDS = 0.1


class Log:
    """A stream that nobody reads costs the oldest records, and never holds up a call."""

    def __init__(self, stream: TextIO | None, settings: Logging) -> None:
        self._stream = stream
        self._is_json = settings.format == "json"
        self._backlog: deque[tuple[float, int, str, int | None]] = deque(maxlen=_MAX_BACKLOG)
        self._stopping = threading.Event()
        self._writer = threading.Thread(target=self._write_until_stopped, name="log", daemon=True)
        self.set_level(settings.level)
        if stream:
            self._writer.start()

    def set_level(self, level: str) -> None:
        self.level = _LEVELS.index(level.upper()) if self._stream else len(_LEVELS)

    def fields(self, **fields: Any) -> str:
        """Fields as they go into a line. JSON quoting keeps users' text on it, and plain ASCII."""
        if self._is_json:
            return json.dumps(fields, separators=(",", ":"))[1:-1]
        return " ".join(f"{name}={json.dumps(value)}" for name, value in fields.items())

    def write(self, level: int, message: str, **fields: Any) -> None:
        self.write_fields(level, self.fields(msg=message, **fields))

    def write_fields(self, level: int, fields: str, latency_ns: int | None = None) -> None:
        if level >= self.level:
            self._backlog.append((time.time(), level, fields, latency_ns))

    def close(self) -> None:
        self._stopping.set()
        if self._stream:
            self._writer.join(timeout=1)

    def _write_until_stopped(self) -> None:
        assert self._stream
        is_last = False
        while not is_last:
            is_last = self._stopping.wait(_FLUSH_SECONDS)
            if lines := [self._line(*self._backlog.popleft()) for _ in range(len(self._backlog))]:
                with suppress(OSError, ValueError):  # A full disk or a closed pipe stops no call.
                    self._stream.write("".join(lines))
                    self._stream.flush()

    def _line(self, at: float, level: int, fields: str, latency_ns: int | None) -> str:
        when = datetime.fromtimestamp(at, UTC).isoformat(timespec="milliseconds")
        if self._is_json:
            latency = "" if latency_ns is None else f',"latency":{latency_ns}'
            return f'{{"time":"{when}","level":"{_LEVELS[level]}",{fields}{latency}}}\n'
        latency = "" if latency_ns is None else f" latency={latency_ns / 1e6:.3f}ms"
        return f"time={when} level={_LEVELS[level]} {fields}{latency}\n"
