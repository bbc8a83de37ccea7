"""Runs the CSV reader as a command does, but in the test's own process."""

import io
import json

from hnstream.files.csv_games import read_games
from hnstream.files.csv_options import CsvOptions
from hnstream.files.csv_table import CsvTable
from hnstream.files.game_schema import GAME_SCHEMA
from hnstream.messages.decoding import decode_message


def make_stream(content):
    """Return a binary stream of `content`, which is text or bytes."""
    return io.BufferedReader(io.BytesIO(content.encode() if isinstance(content, str) else content))


def read_csv_records(content, **options):
    """Return the `InputRecord`s of a CSV file of games. `options` are fields of `CsvOptions`."""
    table = CsvTable.from_stream(make_stream(content), GAME_SCHEMA, CsvOptions(**options))
    return list(read_games(table))


def read_csv_games(content, **options):
    """Assert that every game in `content` is a valid message, and return them as dicts."""
    records = read_csv_records(content, **options)
    assert [record.error for record in records if record.error] == []
    assert all(decode_message(record.value) for record in records)
    return [json.loads(record.value) for record in records]


def read_csv_errors(content, **options):
    """Return the error of each rejected game, by line number."""
    records = read_csv_records(content, **options)
    return {record.line_number: record.error for record in records if record.error}
