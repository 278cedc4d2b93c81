"""Times and zones as plain data. A foreign zone becomes the equal standard one."""

from datetime import UTC, datetime, time, timedelta, timezone, tzinfo
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from hived_memory.codec.limits import Refusal


def split_moment[Moment: (datetime, time)](moment: Moment) -> list[Any]:
    """[ISO 8601 text, IANA zone or None, fold], and the name of a fixed offset that has one."""
    zone: tzinfo | None = moment.tzinfo
    if zone is None or zone is UTC:
        return [moment.isoformat(), None, moment.fold]
    if (key := _key(zone)) and (type(zone) is ZoneInfo or _is_same_in(key, moment)):
        return [moment.replace(tzinfo=None).isoformat(), key, moment.fold]
    if moment.utcoffset() is None:
        raise Refusal("has a time zone that cannot be stored; use zoneinfo or a fixed offset")
    return [moment.isoformat(), None, moment.fold, *_given_name(zone)]


def join_moment[Moment: (datetime, time)](
    kind: type[Moment], text: str, key: str | None, fold: int, name: str | None = None
) -> Moment:
    moment = kind.fromisoformat(text)
    if key:
        moment = moment.replace(tzinfo=ZoneInfo(key))
    elif name is not None:
        moment = moment.replace(tzinfo=timezone(moment.utcoffset() or timedelta(), name))
    return moment.replace(fold=fold) if fold else moment


def split_zone(zone: tzinfo) -> list[Any]:
    """[IANA zone], or [fixed offset] and its name if it has one."""
    if key := _key(zone):
        return [key]
    if (offset := zone.utcoffset(None)) is None:
        raise Refusal("is a time zone that cannot be stored; use zoneinfo or a fixed offset")
    return [offset, *_given_name(zone)]


def join_zone(zone: str | timedelta, *name: str) -> tzinfo:
    return ZoneInfo(zone) if isinstance(zone, str) else timezone(zone, *name)


def _given_name(zone: object) -> list[str]:
    if not isinstance(zone, timezone):
        return []
    name = zone.tzname(None)
    return [] if name == timezone(zone.utcoffset(None)).tzname(None) else [name]


def _key(zone: tzinfo) -> str | None:
    key = getattr(zone, "key", None) or getattr(zone, "zone", None)  # The second is pytz's.
    try:
        return ZoneInfo(key).key if isinstance(key, str) else None
    except ZoneInfoNotFoundError, ValueError, OSError:
        return None


def _is_same_in[Moment: (datetime, time)](key: str, moment: Moment) -> bool:
    """Not so in a repeated hour, where Python holds no two zones' times to be equal."""
    twins = (moment.replace(tzinfo=ZoneInfo(key), fold=fold) for fold in (0, 1))
    return all(twin.utcoffset() == moment.utcoffset() for twin in twins)
