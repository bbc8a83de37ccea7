"""Parse the text of one CSV cell as an id, a boolean or a number. Parsers raise ValueError."""

import math
import re

_MISSING_VALUES = {"", "na", "n/a", "nan", "null", "-", "#n/a"}
# What databases and spreadsheets write for a missing player. The match is case-sensitive, because
# `null` and `Nan` can be real names.
_PLAYER_PLACEHOLDERS = {"NULL", "N/A", "n/a", "-", r"\N", "#N/A", "#REF!", "#VALUE!", "#NAME?"}
_TRUE_VALUES = {"true", "t", "yes", "y", "1", "1.0", "x"}
_FALSE_VALUES = {"false", "f", "no", "n", "0", "0.0"} | _MISSING_VALUES

# Besides missing values, what a ratio with a zero denominator or an empty cell is written as.
_MISSING_STATISTICS = {
    *("none", "--", "\u2013", "\u2014", r"\n"),
    *("inf", "infinity", "\u221e", "#div/0!"),
} | _MISSING_VALUES
_BOOLEAN_STATISTICS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_SUFFIX_FACTORS = {"%": 0.01, "k": 1000.0, "K": 1000.0}

_DURATION = re.compile(r"(?:(\d+):(?=\d\d:))?(\d+):([0-5]\d(?:[.,]\d+)?)")
_FORMULA_PREFIX = re.compile(r"(?!-\d+$)\s*[=+\-@']|[\t\r]")
_INTEGRAL_FLOAT = re.compile(r"-?\d+\.0")
_SCIENTIFIC_NOTATION = re.compile(r"\d[.,]\d+E\+\d+", re.IGNORECASE)
_SPACE_OR_APOSTROPHE = re.compile(r"[\s'\u2019]")
# By thousands separator, the pattern of an integer such as 1,234,567.
_GROUPED_INTEGERS = {mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+") for mark in ".,"}
_UNICODE_MINUS = "\u2212"


def is_missing(text: str) -> bool:
    return text.lower() in _MISSING_VALUES


def escape_id(text: str) -> str:
    """Prefix an apostrophe if `text` would be read as a spreadsheet formula or a placeholder."""
    return "'" + text if text in _PLAYER_PLACEHOLDERS or _FORMULA_PREFIX.match(text) else text


def parse_id(text: str) -> str:
    """Reverse `escape_id`, and remove the `.0` from an integer that was saved as a float."""
    if text.isalnum():
        return text
    if text.startswith("'") and escape_id(text[1:]) == text:
        return text[1:]
    if _SCIENTIFIC_NOTATION.fullmatch(text):
        raise ValueError(f"the id {text} was rounded by a spreadsheet: save its column as text")
    # pandas writes an integer column as floats if any value is missing.
    return text.removesuffix(".0") if _INTEGRAL_FLOAT.fullmatch(text) else text


def parse_player_id(text: str) -> str:
    if text in _PLAYER_PLACEHOLDERS:
        raise ValueError(
            f"{text} is a placeholder for a missing player: "
            "if it is a real id, prefix it with an apostrophe"
        )
    return parse_id(text)


def parse_boolean(text: str) -> bool:
    """A missing value is false."""
    value = text.lower()
    if value not in _TRUE_VALUES and value not in _FALSE_VALUES:
        raise ValueError(f"{text!r} is not a boolean such as yes or no")
    return value in _TRUE_VALUES


def infer_decimal_mark(text: str) -> str | None:
    """Return the decimal mark that `text` implies: a comma for 1,5 or 1.234,567, None for 1,234."""
    text = _SPACE_OR_APOSTROPHE.sub("", text).rstrip("".join(_SUFFIX_FACTORS))
    last_mark = max(",", ".", key=text.rfind)
    if last_mark not in text:
        return None
    if not _GROUPED_INTEGERS[last_mark].fullmatch(text):
        return last_mark
    is_thousands_separator = text.count(last_mark) > 1
    return _get_other_mark(last_mark) if is_thousands_separator else None


def parse_number(text: str, decimal_mark: str) -> float:
    """Parse a finite number, which may contain thousands separators."""
    normalised = _SPACE_OR_APOSTROPHE.sub("", text).replace(_UNICODE_MINUS, "-")
    integer_part, found_mark, fraction = normalised.partition(decimal_mark)
    thousands_separator = _get_other_mark(decimal_mark)
    if _GROUPED_INTEGERS[thousands_separator].fullmatch(integer_part):
        integer_part = integer_part.replace(thousands_separator, "")
    try:
        number = float(f"{integer_part}.{fraction}" if found_mark else integer_part)
    except ValueError:
        number = math.nan
    if thousands_separator in integer_part or not math.isfinite(number):
        raise ValueError(f"{text!r} is not a number")
    return number


def parse_statistic(text: str, decimal_mark: str) -> float | None:
    """Like `parse_number`, but also accept 45%, 12.5k, booleans, and durations as seconds."""
    if (lower_case := text.lower()) in _MISSING_STATISTICS:
        return None
    if lower_case in _BOOLEAN_STATISTICS:
        return _BOOLEAN_STATISTICS[lower_case]
    if match := _DURATION.fullmatch(text):
        hours, minutes, seconds = (float(part.replace(",", ".")) for part in match.groups("0"))
        return 3600 * hours + 60 * minutes + seconds
    factor = _SUFFIX_FACTORS.get(text[-1])
    try:
        return parse_number(text[:-1] if factor else text, decimal_mark) * (factor or 1)
    except ValueError:
        raise ValueError(f"{text!r} is not a number") from None


def _get_other_mark(mark: str) -> str:
    return "," if mark == "." else "."
