"""What the codec refuses, and how it says where."""

from collections.abc import Sequence

from hived_memory.errors import InvalidInputError, LimitError

MAX_DEPTH = 256
MAX_BYTES = 256 * 1024 * 1024

TOO_DEEP = f"contains itself, or is nested over {MAX_DEPTH} levels deep; flatten it"
TOO_LARGE = f"is over the limit of {MAX_BYTES:,} bytes; keep large values in memory.artifacts"


class Refusal(Exception):
    """Why a value cannot be stored, in words that follow its path. They never quote the value."""

    def error(self, root: str, steps: Sequence[str] = ()) -> InvalidInputError:
        shown = [*steps[:6], "...", *steps[-6:]] if len(steps) > 12 else steps
        kind = LimitError if str(self) in (TOO_DEEP, TOO_LARGE) else InvalidInputError
        return kind(f"{root}{''.join(shown)} {self}", path=root + "".join(steps))
