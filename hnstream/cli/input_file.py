"""A FILE argument: read in chunks, with a progress bar and a line for each rejected record."""

import functools
import io
from collections.abc import Callable, Iterator
from dataclasses import fields
from itertools import islice
from pathlib import Path
from typing import Any

import click
import msgspec
lazy from rich.console import Console
lazy from rich.progress import Progress

from hnstream.cli.options.decorators import combine_options
from hnstream.cli.options.formats import csv_options, game_csv_options, line_decoder_option
from hnstream.cli.output import escape_controls, print_line
from hnstream.files.csv_games import describe_layout, read_games
from hnstream.files.csv_options import CsvOptions
from hnstream.files.csv_table import CsvTable
from hnstream.files.game_schema import GAME_SCHEMA
from hnstream.files.records import InputRecord, MalformedFileError, read_records
from hnstream.messages.custom_decoder import CustomDecoder, apply_decoder
from hnstream.messages.decoding import decode_message
from hnstream.messages.schema import BadMessage, Message

_RECORDS_PER_CHUNK = 2_000


class InputFile:
    def __init__(
        self, stream: io.BufferedReader, options: CsvOptions, decoder: CustomDecoder | None
    ) -> None:
        self.stream, self.csv_options, self._name = stream, options, str(stream.name)
        self.record_count = self.rejected_count = self._skipped_count = 0
        self._is_csv = False
        self.records = (
            self._decode_lines(decoder) if decoder else read_records(stream, self._read_csv)
        )
        """Lazy. `hnstream seed` replaces it, since its file does not hold games."""

    def read_chunks(self) -> Iterator[list[InputRecord]]:
        """Yield the records that have a JSON value, and report the others as rejected."""
        console, stream, path = Console(stderr=True), self.stream, Path(self._name)
        size = path.stat().st_size if stream.seekable() and path.is_file() else None
        with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
            task = progress.add_task("Reading", total=size)
            records = self._drop_errors()
            while chunk := list(islice(records, _RECORDS_PER_CHUNK)):
                yield chunk
                progress.update(task, completed=stream.tell() if size else self.record_count)

    def read_valid_chunks(self) -> Iterator[list[tuple[InputRecord, Message]]]:
        """Like `read_chunks`, but also decode each record, and reject the invalid ones."""
        for chunk in self.read_chunks():
            valid = []
            for record in chunk:
                try:
                    valid.append((record, decode_message(record.value)))
                except BadMessage as error:
                    self.reject_record(record, error)
            yield valid

    def reject_record(self, record: InputRecord, reason: object) -> None:
        self.rejected_count += 1
        print_line(f"{self._name}:{record.line_number}: {reason}", to_stderr=True)

    def print_notice(self, text: str) -> None:
        print_line(f"{self._name}: {text}", to_stderr=True)

    def raise_if_rejected(self) -> None:
        """Call this last, so that the valid records are used even though the command fails."""
        if self._skipped_count:
            self.print_notice(f"the decoder skipped {self._skipped_count:,} records")
        if self.rejected_count:
            counts = f"{self.rejected_count:,} of {self.record_count:,}"
            raise click.ClickException(f"{counts} records were rejected")

    def _drop_errors(self) -> Iterator[InputRecord]:
        try:
            for record in self.records:
                if not self.record_count:
                    self._check_csv_options()
                self.record_count += 1
                if record.error:
                    self.reject_record(record, record.error)
                else:
                    yield record
        except MalformedFileError as error:
            raise click.ClickException(escape_controls(f"{self._name}: {error}")) from None

    def _check_csv_options(self) -> None:
        options = self.csv_options
        if not self._is_csv and (options.statistic_names or options.bot_labels):
            raise MalformedFileError(
                "--stat and --bot apply only to CSV: in JSON, give each team `stats` or `bots`"
            )

    def _read_csv(self, stream: io.BufferedReader) -> Iterator[InputRecord]:
        self._is_csv = True
        table = CsvTable.from_stream(stream, GAME_SCHEMA, self.csv_options)
        self.print_notice(f"{describe_layout(table)}, with {table.describe_fields()}")
        yield from read_games(table)
        for label in table.list_unused_bot_labels():
            self.print_notice(f"--bot {label}: no player has that id")

    def _decode_lines(self, decoder: CustomDecoder) -> Iterator[InputRecord]:
        for line_number, value, _ in read_records(self.stream):
            messages = apply_decoder(decoder, value)
            self._skipped_count += not messages
            for message in messages:
                if isinstance(message, BadMessage):
                    yield InputRecord.from_error(line_number, str(message))
                else:
                    yield InputRecord(line_number, msgspec.json.encode(message))


def pass_input_file(command: Callable[..., Any], has_games: bool = True) -> Callable[..., Any]:
    """Add a FILE argument and the options for reading it, and pass them as `input_file`."""

    @functools.wraps(command)
    def run_command(*arguments: Any, file: io.BufferedReader, **options: Any) -> Any:
        names = options.keys() & {field.name for field in fields(CsvOptions)}
        csv = CsvOptions(**{name: options.pop(name) for name in names})
        input_file = InputFile(file, csv, options.pop("line_decoder", None))
        return command(*arguments, input_file=input_file, **options)

    decorators = [click.argument("file", type=click.File("rb")), csv_options]
    if has_games:
        decorators += [game_csv_options, line_decoder_option]
    return combine_options(*decorators)(run_command)
