"""A server's log: one line per record, rendered and written off the calling thread."""

import json
import select
import threading
import time
from collections import deque
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, TextIO

from structlog.processors import LogfmtRenderer

from hived_memory.server.config import Logging

DEBUG, INFO, WARN, ERROR = range(4)
_LEVELS = ("DEBUG", "INFO", "WARN", "ERROR")
_MAX_BACKLOG = 100_000
_FLUSH_SECONDS = 0.1
_WHOLE_WRITE = getattr(select, "PIPE_BUF", 512)
"""A longer write to a pipe can be mixed with another worker's."""
_as_json = json.JSONEncoder(separators=(",", ":"), default=repr).encode
_as_logfmt = LogfmtRenderer()


class Log:
    """A stream that nobody reads costs the oldest records, and never holds up a call."""

    def __init__(self, stream: TextIO | None, settings: Logging) -> None:
        self._stream = stream
        self._is_json = settings.format == "json"
        self._backlog: deque[tuple[float, int, str, dict[str, Any]]] = deque(maxlen=_MAX_BACKLOG)
        self._stopping = threading.Event()
        self._writer = threading.Thread(target=self._write_until_stopped, name="log", daemon=True)
        self.set_level(settings.level)
        if stream:
            self._writer.start()

    def set_level(self, level: str) -> None:
        self.level = _LEVELS.index(level.upper()) if self._stream else len(_LEVELS)

    def write(self, level: int, message: str, **fields: Any) -> None:
        if level >= self.level:
            self._backlog.append((time.time(), level, message, fields))

    def close(self) -> None:
        self._stopping.set()
        if self._stream:
            self._writer.join(timeout=1)

    def _write_until_stopped(self) -> None:
        is_last = False
        while not is_last:
            is_last, text = self._stopping.wait(_FLUSH_SECONDS), ""
            for _ in range(len(self._backlog)):
                line = self._line(*self._backlog.popleft())
                if len(text) + len(line) > _WHOLE_WRITE:
                    self._flush(text)
                    text = ""
                text += line
            self._flush(text)

    def _flush(self, text: str) -> None:
        if text and self._stream:
            with suppress(OSError, ValueError):  # A full disk or a closed pipe stops no call.
                self._stream.write(text)
                self._stream.flush()

    def _line(self, at: float, level: int, message: str, fields: dict[str, Any]) -> str:
        when = datetime.fromtimestamp(at, UTC).isoformat(timespec="milliseconds")
        record = {"time": when, "level": _LEVELS[level], "msg": message, **fields}
        if self._is_json:
            return _as_json(record) + "\n"
        # logfmt would pass a terminal's control characters on.
        text = {
            name: str(value).encode("unicode_escape").decode() for name, value in record.items()
        }
        return _as_logfmt(None, "", text) + "\n"
