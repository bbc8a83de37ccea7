"""Detect a CSV file's header and delimiter, and map its columns to fields.

A **field** is a value that hnstream reads, such as `id`, `winner` or `home_score`. A **column** is
a position in the file. A field that lists a team's players can have several columns.
"""

import csv
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from hnstream.files.csv_options import CsvOptions
from hnstream.files.records import MalformedFileError

type FieldColumns = dict[str, list[int]]
"""By field name, the indexes of its columns."""

type SampleRows = Sequence[list[str]]
"""The cells of a table's first rows."""

STATISTIC_PREFIX = "stat:"
"""Precedes the name of a statistic in its field, and in its column in an export."""

_DELIMITERS = ",;\t|"


class CsvRow(NamedTuple):
    line_number: int
    cells: list[str]


class CsvFormat(NamedTuple):
    header: Sequence[str]
    delimiter: str
    skipped_line_count: int
    """The number of lines before the first data row, including any header row."""


@dataclass(frozen=True)
class TableSchema:
    """The fields of one kind of table: games or ratings."""

    match_columns: Callable[[Sequence[str]], FieldColumns]
    """Returns every field whose column name is recognised in a header."""
    select_fields: Callable[[FieldColumns], FieldColumns]
    """Returns the matched fields to read, or raises MalformedFileError if one is missing."""

    def resolve_fields(
        self, header: Sequence[str], options: CsvOptions, sample_rows: SampleRows = ()
    ) -> FieldColumns:
        """Map fields to columns, giving precedence to `--column`. Raises MalformedFileError."""
        overrides = self._resolve_overrides(header, options)
        # A column that identifies the team may also supply another field, such as the result.
        overridden_indexes = {
            index for field, indexes in overrides.items() if field != "team" for index in indexes
        }
        remaining_header = [
            "" if index in overridden_indexes else name
            for index, name in enumerate(self.disambiguate_header(header, options, sample_rows))
        ]
        matches = self.match_columns(remaining_header) | overrides
        return self.select_fields({field: indexes for field, indexes in matches.items() if indexes})

    def disambiguate_header(
        self, header: Sequence[str], options: CsvOptions, sample_rows: SampleRows
    ) -> Sequence[str]:
        """Return `header` with other names for the columns whose own would be misread."""
        return header

    def _resolve_overrides(self, header: Sequence[str], options: CsvOptions) -> FieldColumns:
        """Return the fields that `--column` names. A disabled field has no columns."""
        overrides: FieldColumns = defaultdict(list)
        for name, column_name in options.column_overrides:
            field = next(iter(self.match_columns([name])), None)
            if not field:
                raise MalformedFileError(f"--column {name}: this is not a recognised column name")
            indexes = find_columns(header, column_name) if column_name else []
            if column_name and not indexes:
                raise MalformedFileError(
                    f"--column {name}={column_name}: the header has no such column"
                )
            overrides[field] += indexes
        return overrides


def normalise_column_name(name: str) -> str:
    """Remove case, spaces and punctuation, so that `Match ID` equals `match_id`."""
    return "".join(filter(str.isalnum, name.lower()))


def find_columns(header: Sequence[str], column_name: str) -> list[int]:
    """Return the indexes of the columns whose name equals `column_name` after normalisation."""
    expected = normalise_column_name(column_name)
    return [index for index, name in enumerate(header) if normalise_column_name(name) == expected]


def detect_format(first_lines: list[str], schema: TableSchema, options: CsvOptions) -> CsvFormat:
    """Find the first line and delimiter that give a valid header for `schema`.

    If there is none, raise the MalformedFileError of the line that matched the most fields.
    """
    if options.header:
        return _detect_headerless_format(first_lines, options.header)
    # A wrong `--stat` is reported later, so that it is not mistaken for a missing header.
    options = replace(options, statistic_names=())
    best_error, best_match_count = "the file is empty", -1
    for line_number, line in enumerate(first_lines, 1):
        for delimiter in sorted(_DELIMITERS, key=line.count, reverse=True):
            header = _split_line(line, delimiter)
            try:
                schema.resolve_fields(header, options)
            except MalformedFileError as error:
                match_count = len(schema.match_columns(header))
                if match_count > best_match_count:
                    best_error, best_match_count = f"line {line_number}: {error}", match_count
            else:
                return CsvFormat(header, delimiter, skipped_line_count=line_number)
    raise MalformedFileError(
        f"{best_error}. Map a column with --column NAME=HEADER, "
        "or give --columns if the file has no header row"
    )


def parse_rows(
    lines: Iterable[str], delimiter: str, first_line_number: int = 1, strict: bool = True
) -> Iterator[CsvRow]:
    """Yield each row with the number of the line on which it starts. Raises MalformedFileError."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    line_number = first_line_number
    try:
        for cells in reader:
            yield CsvRow(line_number, cells)
            line_number = first_line_number + reader.line_num
    except csv.Error as error:
        raise MalformedFileError(
            f"line {line_number}: {error}; check for an unbalanced quotation mark"
        ) from None


def _detect_headerless_format(first_lines: list[str], header: Sequence[str]) -> CsvFormat:
    """Skip only leading lines of one cell, since any other title is indistinguishable from data."""
    delimiter = max(_DELIMITERS, key="".join(first_lines).count)
    rows = [_split_line(line, delimiter) for line in first_lines]
    if all(len(cells) < len(header) for cells in rows):
        raise MalformedFileError(f"no row has the {len(header)} cells that --columns lists")
    for index, (line, cells) in enumerate(zip(first_lines, rows, strict=True)):
        starts_multiline_cell = line.count('"') % 2 == 1
        if starts_multiline_cell or any(cells[1:]):
            return CsvFormat(header, delimiter, skipped_line_count=index)
    return CsvFormat(header, delimiter, skipped_line_count=0)


def _split_line(line: str, delimiter: str) -> list[str]:
    [row] = parse_rows([line], delimiter, strict=False)
    return row.cells
