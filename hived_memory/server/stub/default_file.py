"""Where a stub keeps its data when it is given no file."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from hashlib import sha256
from itertools import chain, count
from pathlib import Path

from hived_memory.errors import ConfigError


def _folder() -> Path:
    base = Path(os.environ.get("XDG_DATA_HOME", ""))
    return (base if base.is_absolute() else Path("~/.local/share").expanduser()) / "hived-memory"


@contextmanager
def claimed(*, config: Path | None, address: str | None) -> Iterator[Path]:
    """A file that no other stub is using, and that the same command will get again.

    Each config and each fixed address has its own. Stubs that differ in neither get numbered
    files, and each prefers the one that was last used from its working directory.
    """
    name = "stub"
    if config or address:
        name += "-" + sha256(ascii((config and config.resolve(), address)).encode()).hexdigest()[:8]
    try:
        home, here = _folder(), os.fsencode(Path.cwd())
        home.mkdir(0o700, parents=True, exist_ok=True)
        familiar = [
            lock for lock in sorted(home.glob(f"{name}.*lock")) if lock.read_bytes() == here
        ]
        numbered = (home / f"{name}{f'.{n}' if n > 1 else ''}.lock" for n in count(1))
        for lock in chain(familiar, numbered):
            descriptor = os.open(lock, os.O_WRONLY | os.O_CREAT, 0o600)
            with suppress(BlockingIOError):
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            os.close(descriptor)
        os.ftruncate(descriptor, os.write(descriptor, here))
    except (OSError, RuntimeError) as error:
        raise ConfigError(
            f"cannot keep the stub's data ({error}); name a file with --data, or pass --in-memory"
        ) from None
    try:
        yield lock.with_suffix(".db")
    finally:
        os.close(descriptor)
