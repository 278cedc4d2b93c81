"""Durations in flags, variables and config files: Go's notation, plus days and weeks."""

import re

_SECONDS = {
    "ns": 1e-9,
    "us": 1e-6,
    "µs": 1e-6,
    "ms": 1e-3,
    "s": 1,
    "m": 60,
    "h": 3600,
    "d": 86_400,
    "w": 604_800,
}
_PART = re.compile(rf"([0-9]+(?:\.[0-9]*)?|\.[0-9]+) *({'|'.join(_SECONDS)}) *")
_WHOLE = re.compile(f"(?:{_PART.pattern})+")


def parse(text: str) -> float:
    """The seconds in `text`. A ValueError's message reads on from the name of the setting."""
    if not _WHOLE.fullmatch(text.strip()):
        raise ValueError(
            "must be a duration with its unit (ms, s, m, h, d or w), such as 90s, 1h30m or 1d"
        )
    return sum(float(number) * _SECONDS[unit] for number, unit in _PART.findall(text))
