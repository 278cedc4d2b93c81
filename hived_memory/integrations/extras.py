"""Saying what to install when a framework is missing."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as missing:
        raise ModuleNotFoundError(
            f"{missing.name} is missing, and comes with the extra hived-memory[{extra}]; "
            f"in hived-memory's source folder, run pip install '.[{extra}]'",
            name=missing.name,
        ) from missing
