"""Splitting a request body into records."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hnstream.messages.framing import FramedBody, TooManyMessagesError

JSON_VALUES = st.recursive(
    st.integers() | st.text('"\\,[]{}\n é'),
    lambda values: st.lists(values) | st.dictionaries(st.text('"}'), values),
    max_leaves=8,
)


def split_records(body):
    framed = FramedBody(bytearray(body))
    return framed.read_records(0, len(framed), len(body)) if len(framed) else []


@given(st.lists(JSON_VALUES), st.sampled_from([None, 2]))
def test_array_is_split_into_its_elements(values, indent):
    records = split_records(json.dumps(values, indent=indent).encode())
    assert list(map(json.loads, records)) == values


def test_blank_lines_and_byte_order_marks_are_skipped():
    assert split_records("\ufeff{}\n\r\n \n\ufeffx y\n2".encode()) == [b"{}", b"x y", b"2"]


@pytest.mark.parametrize("body", [b"[", b"[1,]", b"[,]", b"[1 2]", b"[1]]", b"[{]}]", b'["\\'])
def test_malformed_array_is_refused(body):
    with pytest.raises(ValueError, match="the JSON array is malformed"):
        split_records(body)


def test_body_may_have_exactly_the_maximum_of_messages():
    assert len(FramedBody(bytearray(b"1\n" * 1_000_000))) == 1_000_000
    with pytest.raises(TooManyMessagesError):
        FramedBody(bytearray(b"1\n" * 1_000_001))


def test_read_ends_with_the_record_that_reaches_the_size_limit():
    framed = FramedBody(bytearray(b"11\n22\n33\n44\n55"))
    assert framed.read_records(1, max_count=9, max_bytes=4) == [b"22", b"33"]
    assert framed.read_records(1, max_count=9, max_bytes=1) == [b"22"]
