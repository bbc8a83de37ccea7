"""Parse the date and time formats that spreadsheets and databases write to CSV."""

import re
from datetime import UTC, datetime
from typing import Literal

lazy from dateutil import parser as dateutil_parser

from hnstream.messages.times import parse_time

DateOrder = Literal["day-first", "month-first"]

# `first` and `second` are the day and the month, in either order.
_YEAR_LAST_DATE = re.compile(
    r"(?P<first>\d\d?)(?P<separator>[/.-]) ?(?P<second>\d\d?)(?P=separator) ?"
    r"(?P<year>\d{4}|\d\d)\b,?(?P<suffix>.*)"
)
_YEAR_FIRST_DATE = re.compile(
    r"(?P<year>\d{4})(?P<separator>[/.-])(?P<month>\d\d?)(?P=separator)(?P<day>\d\d?)(?P<suffix>.*)"
)
_TIME_OF_DAY = re.compile(r"([01]?\d|2[0-3]):[0-5]\d")
# YYYYMMDD, or epoch seconds or milliseconds.
_NUMERIC_TIME = re.compile(r"\d{8}(\.0)?|\d{9,13}(\.\d+)?")
_THREE_LETTERS = re.compile(r"[^\W\d]{3}")
_MAX_TWO_DIGIT_YEAR_AGE = 40


def depends_on_date_order(text: str) -> bool:
    match = _YEAR_LAST_DATE.match(text)
    return match is not None and int(match["first"]) != int(match["second"])


def infer_date_order(text: str) -> DateOrder | None:
    """Return the order that the date in `text` implies, or None if it implies neither."""
    if not (match := _YEAR_LAST_DATE.match(text)):
        return None
    if int(match["second"]) > 12:
        return "month-first"
    return "day-first" if int(match["first"]) > 12 or match["separator"] == "." else None


def combine_date_and_time(date: str, time: str) -> str:
    """Combine a row's `date` and `time` cells.

    `time` is appended if it is a time of day, replaces `date` if it is a full timestamp, and is
    otherwise ignored, since it may be a duration.
    """
    if _TIME_OF_DAY.match(time) and ":" not in date:
        return f"{date} {time}"
    return time if ":" in time and _YEAR_FIRST_DATE.match(time) else date


def parse_timestamp(text: str, date_order: DateOrder) -> float:
    """Convert a date with an optional time of day to epoch seconds. Raises ValueError."""
    if _NUMERIC_TIME.fullmatch(text):
        return parse_time(text.removesuffix(".0"))
    if match := _YEAR_LAST_DATE.match(text):
        day, month = match["first"], match["second"]
        if date_order == "month-first":
            day, month = month, day
        iso_text = f"{_expand_year(match['year'])}-{month:0>2}-{day:0>2}{match['suffix']}"
    elif match := _YEAR_FIRST_DATE.match(text):
        iso_text = f"{match['year']}-{match['month']:0>2}-{match['day']:0>2}{match['suffix']}"
    elif _THREE_LETTERS.search(text):  # Possibly the name of a month.
        return _parse_free_form(text, original_text=text)
    else:
        raise ValueError(f"{text!r} is not a date such as 2027-01-04")
    try:
        return parse_time(iso_text.removesuffix(" UTC"))
    except ValueError:
        return _parse_free_form(iso_text, original_text=text)


def _parse_free_form(text: str, original_text: str) -> float:
    """Parse `text` with dateutil, and reject any result for which dateutil had to guess."""
    try:
        # dateutil takes missing fields from `default`, so two defaults expose an incomplete date.
        parsed, reparsed = (
            dateutil_parser.parse(text, default=default, tzinfos=_require_utc_offset)
            for default in (datetime(1, 1, 1), datetime(3, 3, 3))
        )
        # dateutil also reads 2026-13-01 as 13 January.
        is_month_swapped = _YEAR_FIRST_DATE.match(text) and int(text[5:7]) != parsed.month
        if parsed != reparsed or is_month_swapped:
            raise ValueError
    except ValueError, OverflowError:
        raise ValueError(
            f"{original_text!r} is not a complete, valid date with any time zone as a UTC offset"
        ) from None
    year = parsed.year if str(parsed.year) in text else _expand_year(f"{parsed:%y}")
    return parse_time(parsed.replace(year=year).isoformat())


def _require_utc_offset(zone_name: str | None, offset_seconds: int | None) -> int:
    """Reject time zone abbreviations such as EST, which are ambiguous. The default is UTC."""
    if zone_name and offset_seconds is None:
        raise ValueError
    return offset_seconds or 0


def _expand_year(digits: str) -> int:
    """Convert a year of two or four digits. A two-digit year must be in the recent past."""
    if len(digits) == 4:
        return int(digits)
    current_year = datetime.now(UTC).year
    years_ago = (current_year - int(digits)) % 100
    if years_ago > _MAX_TWO_DIGIT_YEAR_AGE:
        raise ValueError(f"the century of the year {digits} is ambiguous: write all four digits")
    return current_year - years_ago
