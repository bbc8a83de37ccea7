"""Splitting JSON Lines and JSON arrays into records."""

import gzip

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hnstream.files.records import InputRecord, MalformedFileError, read_records
from hnstream.messages import limits
from tests.support.csv_files import make_stream

JSON_LINES = b'{"id":1}\n{"id":2}\n'


def read_all_records(content):
    return list(read_records(make_stream(content)))


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize(
    "content",
    [
        JSON_LINES,
        JSON_LINES.rstrip(),
        JSON_LINES.replace(b"\n", b"\r\n"),
        b"\xef\xbb\xbf" + JSON_LINES,
        b"\n" + JSON_LINES.replace(b"\n", b"\n \n"),
        b'[\n  {"id":1},\n  {"id":2}\n]\n',
    ],
)
def test_format_variants_produce_identical_records(content, compress):
    assert [record.value for record in read_all_records(compress(content))] == JSON_LINES.split()


def test_oversized_line_is_truncated_and_later_line_numbers_are_correct():
    first, second = read_all_records(b"{" + b"x" * 3 * limits.MAX_MESSAGE_BYTES + b"\n\n{}")
    assert limits.MAX_MESSAGE_BYTES < len(first.value) < limits.MAX_MESSAGE_BYTES + 9
    assert second == InputRecord(line_number=3, value=b"{}", error=None)


@pytest.mark.parametrize(
    ("content", "expected_error"),
    [
        (gzip.compress(JSON_LINES)[:-6], "ended before"),
        (b'[{"id":1},', "array is malformed"),
    ],
)
def test_unreadable_file_raises_with_reason(content, expected_error):
    with pytest.raises(MalformedFileError, match=expected_error):
        read_all_records(content)


@settings(max_examples=400)
@given(
    st.sampled_from([JSON_LINES, gzip.compress(JSON_LINES, mtime=0), b"[{},{}]"]),
    st.integers(0, 40),
    st.binary(max_size=6),
)
def test_fuzzed_file_yields_increasing_line_numbers_or_raises_bad_file(content, index, inserted):
    try:
        records = read_all_records(content[:index] + inserted + content[index + 1 :])
    except MalformedFileError:
        return
    line_numbers = [record.line_number for record in records]
    assert line_numbers == sorted(set(line_numbers))
