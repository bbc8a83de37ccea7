"""An in-memory CSV table that infers its date order and decimal marks from whole columns."""

import io
import sys
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property
from itertools import batched, chain, cycle, islice
from operator import itemgetter

from hnstream.files import cells, dates
from hnstream.files.csv_options import CsvOptions
from hnstream.files.header import STATISTIC_PREFIX, CsvRow, TableSchema, detect_format, parse_rows
from hnstream.files.records import MalformedFileError

_MAX_HEADER_SEARCH_LINES = 30
_ROWS_PER_CHUNK = 500


class BotLabel(str):
    """Takes the place of a player id until the team's bots are separated from its players."""


class CsvTable:
    """The recognised columns of a table, addressed by field name and row index.

    The `parse_` methods raise ValueError for an invalid cell, which rejects one game or seed. They
    raise MalformedFileError for an ambiguous cell, which the user has to resolve with an option.
    """

    def __init__(
        self,
        header: Sequence[str],
        rows: Iterable[CsvRow],
        schema: TableSchema,
        options: CsvOptions,
        delimiter: str = ",",
    ) -> None:
        chunks = batched(rows, _ROWS_PER_CHUNK, strict=False)
        first_chunk = next(chunks, ())
        self.fields = schema.resolve_fields(header, options, [row.cells for row in first_chunk])
        self.statistic_fields = {
            field.removeprefix(STATISTIC_PREFIX): field
            for field in self.fields
            if field.startswith(STATISTIC_PREFIX)
        }
        """By the statistic's name."""
        self.line_numbers: list[int] = []
        """For each row, the line of the file on which it starts."""
        self._header = header
        self._options = options
        self._delimiter = delimiter
        self._columns: dict[int, list[str]] = {index: [] for index in chain(*self.fields.values())}
        self._rows_with_extra_cells: set[int] = set()
        self._first_label_spellings: dict[tuple[str, str], str] = {}
        """By field and normalised spelling."""
        self._first_player_spellings: dict[str, str] = {}
        """By normalised spelling."""
        self._player_ids_by_text: dict[str, str] = {}
        self._bot_labels = {self._normalise_spelling(b): BotLabel(b) for b in options.bot_labels}
        # These caches belong to the instance, so that they are freed with it.
        self._get_decimal_mark = cache(self._infer_decimal_mark)
        self._get_label = cache(self._register_label)
        self._parse_timestamp = cache(dates.parse_timestamp)
        for chunk in chain([first_chunk], chunks):
            self._append_rows(chunk)
        self._non_empty_fields = {field for field in self.fields if any(self._iterate_cells(field))}
        self.has_player_details = bool(
            options.bot_labels or self.statistic_fields or self._non_empty_fields & {"role", "bot"}
        )
        for field in self.statistic_fields.values():
            self._require_numeric_cell(field)

    @classmethod
    def from_stream(
        cls, stream: io.BufferedReader, schema: TableSchema, options: CsvOptions
    ) -> CsvTable:
        """Read all of `stream`, and leave it open. Raises MalformedFileError."""
        text_stream = io.TextIOWrapper(stream, "utf-8-sig", newline="")
        try:
            first_lines = list(islice(text_stream, _MAX_HEADER_SEARCH_LINES))
            header, delimiter, skipped_line_count = detect_format(first_lines, schema, options)
            data_lines = chain(first_lines[skipped_line_count:], text_stream)
            rows = parse_rows(data_lines, delimiter, first_line_number=skipped_line_count + 1)
            return cls(header, rows, schema, options, delimiter)
        except UnicodeDecodeError:
            raise MalformedFileError("the file is not valid UTF-8: save it as UTF-8") from None
        finally:
            text_stream.detach()

    def __len__(self) -> int:
        return len(self.line_numbers)

    def describe_fields(self) -> str:
        """Return a line for the user that lists the columns used for each field."""
        return "; ".join(f"{field} from {self.format_columns(field)}" for field in self.fields)

    def format_columns(self, field: str) -> str:
        return ", ".join(f"`{self._header[index].strip()}`" for index in self.fields[field])

    def list_unused_bot_labels(self) -> list[str]:
        """Return each `--bot` that matches no player id that has been parsed."""
        player_ids = set(self._player_ids_by_text.values())
        return [label for label in self._bot_labels.values() if label not in player_ids]

    def validate_cell_counts(self, row_indexes: list[int]) -> None:
        """Raise ValueError if any of the rows has a non-blank cell beyond the last column."""
        if invalid_rows := self._rows_with_extra_cells.intersection(row_indexes):
            line_number = self.line_numbers[min(invalid_rows)]
            raise ValueError(f"line {line_number} has more cells than the header")

    def has_values(self, field: str) -> bool:
        """Return whether `field` has a column with at least one non-blank cell."""
        return field in self._non_empty_fields

    @cached_property
    def has_times(self) -> bool:
        return not all(map(cells.is_missing, self._time_column))

    def get_column(self, field: str) -> list[str]:
        """Return the stripped cells of the field's first column. Do not modify the list."""
        return self._columns[self.fields[field][0]]

    def get_text(self, field: str, row_index: int) -> str:
        """Return the stripped cell, which is empty if the table has no such field."""
        return self.get_column(field)[row_index] if field in self.fields else ""

    def split_cells(self, field: str, row_index: int) -> list[list[str]]:
        """Return, for each of the field's columns, the parts of its cell between `--split`s."""
        texts = [self._columns[index][row_index] for index in self.fields[field]]
        separator = self._options.player_separator
        return [
            list(map(str.strip, text.split(separator))) if separator else [text] for text in texts
        ]

    def select_distinct_rows(self, field: str, row_indexes: list[int]) -> Iterable[int]:
        """Return one row index per distinct text, so that repeated cells are parsed only once."""
        return _select_distinct_rows(self.get_column(field), row_indexes)

    def parse_label(self, field: str, row_index: int) -> str | None:
        """Return a mode, side, team or party, in the first spelling that was parsed."""
        return self._get_label(field, self.get_text(field, row_index))

    def parse_labels(self, field: str, row_indexes: list[int]) -> list[str | None]:
        column = self.get_column(field)
        return [self._get_label(field, column[row_index]) for row_index in row_indexes]

    def parse_role(self, text: str) -> str | None:
        return self._get_label("role", text)

    def parse_statistic(self, field: str, text: str) -> float | None:
        if text.isdecimal():
            return float(text)
        try:
            return cells.parse_statistic(text, self._get_decimal_mark(field))
        except ValueError as error:
            raise self._make_column_error(field, error) from None

    def parse_player_ids(self, field: str, row_indexes: list[int]) -> list[str]:
        """Return the ids in all of the field's columns, skipping blank cells."""
        separator = self._options.player_separator
        known_ids, player_ids = self._player_ids_by_text, []
        for column_index in self.fields[field]:
            column = self._columns[column_index]
            for row_index in row_indexes:
                cell = column[row_index]
                for text in map(str.strip, cell.split(separator)) if separator else (cell,):
                    if text:
                        player_id = known_ids.get(text) or self._register_player(text, row_index)
                        player_ids.append(player_id)
        return player_ids

    def parse_boolean(self, field: str, row_index: int) -> bool:
        try:
            return cells.parse_boolean(self.get_text(field, row_index))
        except ValueError as error:
            raise self._make_column_error(field, error) from None

    def parse_number(self, field: str, row_index: int) -> float | None:
        text = self.get_text(field, row_index)
        if text.isdecimal():
            return float(text)
        if cells.is_missing(text):
            return None
        try:
            return cells.parse_number(text, self._get_decimal_mark(field))
        except ValueError as error:
            raise self._make_column_error(field, error) from None

    def parse_time(self, row_index: int) -> float | None:
        """Return the row's `date` and `time` fields as epoch seconds."""
        if not self.has_times or cells.is_missing(self._time_column[row_index]):
            return None
        try:
            return self._parse_timestamp(self._time_column[row_index], self._date_order)
        except ValueError as error:
            field = "date" if "date" in self.fields else "time"
            raise self._make_column_error(field, error) from None

    def parse_latest_time(self, row_indexes: list[int]) -> float | None:
        if not self.has_times:
            return None
        times = map(self.parse_time, _select_distinct_rows(self._time_column, row_indexes))
        return max([time for time in times if time is not None], default=None)

    def _append_rows(self, rows: Iterable[CsvRow]) -> None:
        """Store `rows` by column, except blank rows and repeats of the header."""
        column_count, data_rows = len(self._header), []
        for line_number, row in rows:
            if row == self._header or not any(map(str.strip, row)):
                continue
            if len(row) != column_count:
                if any(map(str.strip, row[column_count:])):
                    self._rows_with_extra_cells.add(len(self))
                row += [""] * (column_count - len(row))
            self.line_numbers.append(line_number)
            data_rows.append(row)
        for column_index, column in self._columns.items():
            texts = map(str.strip, map(itemgetter(column_index), data_rows))
            # Most cells repeat, so interning saves memory and speeds up later dict lookups.
            column += map(sys.intern, texts)

    def _iterate_cells(self, field: str) -> Iterator[str]:
        return chain.from_iterable(self._columns[index] for index in self.fields[field])

    def _require_numeric_cell(self, field: str) -> None:
        """Report a column of words once, instead of rejecting every game."""
        invalid_text = None
        for text in self._iterate_cells(field):
            try:
                if any(map(str.isdigit, text)) or cells.parse_statistic(text, ".") is not None:
                    return
            except ValueError:
                invalid_text = invalid_text or text
        if invalid_text:
            raise MalformedFileError(
                f"{self.format_columns(field)} cannot be a statistic, because it has no numbers, "
                f"only text such as {invalid_text!r}"
            )

    @cached_property
    def _time_column(self) -> list[str]:
        """The `date` and `time` columns combined. Empty if the table has neither."""
        columns = [self.get_column(field) for field in ("date", "time") if field in self.fields]
        if len(columns) == 2:
            return list(map(dates.combine_date_and_time, *columns, strict=True))
        return columns[0] if columns else []

    @cached_property
    def _date_order(self) -> dates.DateOrder:
        if self._options.date_order:
            return self._options.date_order
        distinct_dates = dict.fromkeys(self._time_column)
        order_dependent_dates = list(filter(dates.depends_on_date_order, distinct_dates))
        if not order_dependent_dates:
            return "day-first"
        implied_orders = set(filter(None, map(dates.infer_date_order, order_dependent_dates)))
        if len(implied_orders) == 1:
            return implied_orders.pop()
        example = order_dependent_dates[0]
        line_number = self.line_numbers[self._time_column.index(example)]
        raise MalformedFileError(
            f"line {line_number}: the order of day and month is ambiguous in dates such as "
            f"{example}: give --dates day-first or --dates month-first"
        )

    def _infer_decimal_mark(self, field: str) -> str:
        if self._options.decimal_mark:
            return self._options.decimal_mark
        column = list(self._iterate_cells(field))
        if (separator := self._options.player_separator) and "player" not in self.fields:
            column = [text for cell in column for text in cell.split(separator)]
        has_commas = any("," in text for text in column)
        # Locales with a decimal comma use semicolons as delimiters, and may write 1234 as 1.234.
        if not has_commas and self._delimiter != ";":
            return "."
        implied_marks = set(filter(None, map(cells.infer_decimal_mark, set(column))))
        if len(implied_marks) == 1:
            return implied_marks.pop()
        ambiguous_mark = "," if has_commas else "."
        for line_number, text in zip(cycle(self.line_numbers), self._iterate_cells(field)):
            if ambiguous_mark in text:
                raise MalformedFileError(
                    f"line {line_number}: the decimal mark of {text} in "
                    f"{self.format_columns(field)} is ambiguous: give --decimal . or --decimal ,"
                )
        return "."

    def _register_label(self, field: str, text: str) -> str | None:
        label = cells.parse_id(text)
        if cells.is_missing(label):
            return None
        key = (field, self._normalise_spelling(label))
        return self._first_label_spellings.setdefault(key, label)

    def _register_player(self, text: str, row_index: int) -> str:
        player_id = cells.parse_player_id(text)
        key = self._normalise_spelling(player_id)
        if bot_label := self._bot_labels.get(key):
            return self._player_ids_by_text.setdefault(text, bot_label)
        first_spelling = self._first_player_spellings.setdefault(key, player_id)
        if first_spelling != player_id and not self._options.letter_case:
            raise MalformedFileError(
                f"line {self.line_numbers[row_index]}: the player ids {player_id!r} and "
                f"{first_spelling!r} differ only in case or spacing: "
                "give --letter-case same or --letter-case distinct"
            )
        self._player_ids_by_text[text] = first_spelling
        return first_spelling

    def _normalise_spelling(self, text: str) -> str:
        if self._options.letter_case == "distinct":
            return text
        return " ".join(text.casefold().split())

    def _make_column_error(self, field: str, error: ValueError) -> ValueError:
        return ValueError(f"{self.format_columns(field)}: {error}")


def _select_distinct_rows(column: list[str], row_indexes: list[int]) -> Iterable[int]:
    return {column[row_index]: row_index for row_index in row_indexes}.values()
