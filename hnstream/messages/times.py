"""Parsing and formatting of times. Internally, every time is in epoch seconds."""

from collections.abc import Iterable
from datetime import UTC, datetime
from itertools import repeat

SECONDS_PER_DAY = 86_400.0

_MIN_TIME = datetime(1000, 1, 1, tzinfo=UTC).timestamp()
_MAX_TIME = datetime(5000, 1, 1, tzinfo=UTC).timestamp()
# As seconds this is the year 5138 and as milliseconds 1973, so no real game time is ambiguous.
_MILLISECONDS_THRESHOLD = 1e11


def parse_time(time: str | float) -> float:
    """Convert RFC 3339, a date, or epoch seconds or milliseconds. Raises ValueError."""
    if type(time) is float and _MIN_TIME <= time <= _MAX_TIME:
        return time
    if isinstance(time, str) and (len(time) == len("20270104") or not _is_number(time)):
        try:
            parsed = datetime.fromisoformat(time.upper())
        except ValueError:
            raise ValueError(
                f"{time[:40]!r} is not RFC 3339, a date such as 2027-01-04, or an epoch time"
            ) from None
        seconds = (parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC)).timestamp()
    else:
        seconds = float(time)
        if abs(seconds) >= _MILLISECONDS_THRESHOLD:
            seconds /= 1000
    if not _MIN_TIME <= seconds <= _MAX_TIME:
        raise ValueError(f"{str(time)[:40]} is not between the years 1000 and 5000")
    return seconds


def format_time(seconds: float) -> str:
    """Format epoch `seconds` as RFC 3339 in UTC."""
    return datetime.fromtimestamp(seconds, UTC).isoformat().replace("+00:00", "Z")


def convert_to_datetimes(times: Iterable[float]) -> list[datetime]:
    return list(map(datetime.fromtimestamp, times, repeat(UTC)))


def _is_number(text: str) -> bool:
    return text.replace(".", "", 1).isdecimal()
