"""The command-line options that control how a CSV file is read."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from hnstream.files.dates import DateOrder


@dataclass(frozen=True, kw_only=True)
class CsvOptions:
    """Each default means that the value is inferred from the file. See docs/files.md."""

    header: Sequence[str] = ()
    """`--columns`: the column names of a file that has no header row."""
    column_overrides: Sequence[tuple[str, str]] = ()
    """`--column NAME=HEADER`, as (NAME, HEADER) pairs. An empty HEADER disables the field."""
    player_separator: str | None = None
    """`--split`: the separator between several player ids in one cell."""
    date_order: DateOrder | None = None
    """`--dates`: whether 01/02/2027 starts with the day or the month."""
    decimal_mark: str | None = None
    """`--decimal`: a point or a comma."""
    letter_case: Literal["same", "distinct"] | None = None
    """`--letter-case`: whether ids that differ only in case or spacing are the same."""
    statistic_names: Sequence[str] = ()
    """`--stat`: the columns that hold per-player statistics."""
    bot_labels: Sequence[str] = ()
    """`--bot`: the player ids that are bots."""
