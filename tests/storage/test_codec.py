"""The codecs of arrays and operations: round trips, changes of layout, and damaged rows."""

import math
import sqlite3
from collections import Counter
from contextlib import closing

import numpy as np
import pytest
from msgspec import DecodeError, msgpack

from hnstream.errors import FatalError
from hnstream.history.batch import (
    AdjustmentRecord,
    BanRecord,
    Batch,
    ErasureRecord,
    MergeRecord,
    SeasonRecord,
    VoidRecord,
)
from hnstream.storage.codec import (
    RecordsCodec,
    RowCodec,
    StringsCodec,
    UnknownFieldError,
    parse_layout,
    parse_sections,
)
from hnstream.storage.journal import Journal
from hnstream.storage.journal_format import TABLE_COLUMNS
from hnstream.storage.operation_codec import decode_operation, encode_operation
from hnstream.storage.sqlite import strip_checksum
from tests.support.records import assert_same_arrays, make_random_records

COLUMN_TYPES = ["?", "u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f2", "f4", "f8"]
ROW = np.dtype([("player", "i4"), ("score", "f8"), ("mode", "u1")])


@pytest.fixture
def connection():
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.execute(f"CREATE TABLE layouts ({TABLE_COLUMNS['layouts']})")
        yield connection


def make_codec(dtype, defaults=frozendict(), ignored=()):
    rows = RecordsCodec(np.dtype(dtype), defaults, ignored)
    return RowCodec("table", ids=StringsCodec(), rows=rows)


def encode_row(connection, codec, *arrays):
    return bytes(strip_checksum(codec.encode_row(connection, *arrays)))


def decode_rows(connection, codec, *blobs, layouts=None):
    layouts = layouts or read_layouts(connection)
    sections = [*parse_sections(blob) for blob in blobs]
    return codec.decode_sections(sections, lambda number: parse_layout(layouts[number]))


def read_layouts(connection):
    rows = connection.execute("SELECT * FROM layouts")
    return {number: bytes(strip_checksum(blob)) for number, blob in rows}


def mutate_bytes(random, data):
    index = random.integers(len(data))
    return data[:index] + random.bytes(random.integers(3)) + data[index + random.integers(3) :]


@pytest.mark.parametrize("seed", range(40))
def test_rows_of_any_dtype_round_trip_bit_for_bit(connection, seed):
    random = np.random.default_rng(seed)
    codes = random.choice(COLUMN_TYPES, random.integers(1, 9))
    dtype = np.dtype([(f"c{index}", code) for index, code in enumerate(codes)], align=seed % 2 == 1)
    default = make_random_records(random, dtype, 1)[0]
    codec = make_codec(dtype, {name: default[name] for name in dtype.names})
    id_lists, arrays = [], []
    for count in random.integers(0, 6, 30):
        records = make_random_records(random, dtype, 2 * count)[::2]
        for name in dtype.names:
            if random.random() < 0.3:
                records[name] = default[name]
        arrays.append(records)
        id_lists.append([["", "", "g", "\0🎲"][index] for index in random.integers(0, 4, count)])
    blobs = [encode_row(connection, codec, *row) for row in zip(id_lists, arrays, strict=True)]
    expected = [*ids for ids in id_lists], np.concatenate(arrays, dtype=dtype)
    assert_same_arrays(decode_rows(connection, codec, *blobs), expected)


def test_default_columns_are_omitted_and_integers_are_narrowed(connection):
    records = np.array([(1, math.nan, 0), (300, math.nan, 0)], ROW)
    blob = encode_row(connection, make_codec(ROW, {"score": math.nan}), [], records)
    assert msgpack.decode(blob) == [[1, 2, b"\x01\x00\x2c\x01"]]
    assert parse_layout(read_layouts(connection)[1]).columns == (("player", "u2"),)


def test_later_layout_may_add_reorder_widen_and_ignore_columns(connection):
    blob = encode_row(connection, make_codec(ROW), ["g"], np.array([(-7, 2.5, 200)], ROW))
    dtype = [("mode", "u2"), ("role", "u1"), ("kills", "f4"), ("player", "i8")]
    codec = RowCodec(
        "table",
        rows=RecordsCodec(np.dtype(dtype), {"kills": -1}, ignored={"score"}),
        bots=RecordsCodec(ROW),
        ids=StringsCodec(),
    )
    rows, bots, ids = decode_rows(connection, codec, blob)
    assert (rows.tolist(), bots.tolist(), ids) == ([(200, 0, -1, -7)], [], ["g"])


@pytest.mark.parametrize(
    ("column", "value", "expected_error"),
    [("role", 1, "the u1 column 'role'"), ("mode", 256, "the u2 column 'mode'")],
)
def test_earlier_layout_refuses_a_new_column_only_once_it_is_used(
    connection, column, value, expected_error
):
    records = np.array([(7, 255, 0)], [("player", "i4"), ("mode", "u2"), ("role", "u1")])
    blob = encode_row(connection, make_codec(records.dtype), [], records)
    assert decode_rows(connection, make_codec(ROW), blob)[1].tolist() == [(7, 0, 255)]
    records[column] = value
    blob = encode_row(connection, make_codec(records.dtype), [], records)
    with pytest.raises(UnknownFieldError, match=f"{expected_error} in table.rows"):
        decode_rows(connection, make_codec(ROW), blob)


def test_journal_with_an_unknown_array_does_not_open(tmp_path):
    Journal(path := tmp_path / "games.journal").close()
    with closing(sqlite3.connect(path)) as connection, connection:
        RowCodec("results", medals=StringsCodec()).encode_row(connection, ["gold"])
    with pytest.raises(FatalError, match=r"results\.medals, which needs a newer hnstream"):
        Journal(path)


def test_layout_of_a_rolled_back_commit_is_stored_again(tmp_path):
    rows = np.ones(1, ROW)
    with closing(Journal(tmp_path / "games.journal")) as journal:
        with pytest.raises(FatalError, match="not supported"):
            journal.write_points_chunk("current", object(), [], rows)
        journal.write_points_chunk("current", 0, ["ctf"], rows)
        [chunk] = journal.iterate_points_chunks("current", ROW)
    assert_same_arrays(chunk, (["ctf"], rows))


def test_damaged_row_or_layout_decodes_or_raises_an_error_that_the_journal_reports(connection):
    random, codec, outcomes = np.random.default_rng(1), make_codec(ROW), Counter()
    blobs = [
        encode_row(connection, codec, ["a", "bc"], make_random_records(random, ROW, 2))
        for _ in range(20)
    ]
    intact = read_layouts(connection)
    for _ in range(5_000):
        blob, layouts = blobs[random.integers(len(blobs))], dict(intact)
        if random.random() < 0.5:
            blob = mutate_bytes(random, blob)
        else:
            number = parse_sections(blob)[random.integers(2)].layout_number
            layouts[number] = mutate_bytes(random, layouts[number])
        try:
            if all(section.layout_number in layouts for section in parse_sections(blob)):
                ids, rows = decode_rows(connection, codec, blob, layouts=layouts)
                assert rows.dtype == ROW
                assert all(isinstance(value, str) for value in ids)
                outcomes["decoded"] += 1
        except sqlite3.DatabaseError, DecodeError, UnicodeDecodeError:
            outcomes["refused"] += 1
    assert min(outcomes["decoded"], outcomes["refused"]) > 500


def test_operations_round_trip_through_the_journal(tmp_path):
    operations = [
        VoidRecord("g1", True, 1.5, "cheating", keeps_gains=True),
        VoidRecord("1", False, 2.0, None),
        BanRecord(0, True, 3.0, "123"),
        ErasureRecord(0, 4.0, None, id_hash=None),
        ErasureRecord(0, 4.0, None, id_hash=0),
        SeasonRecord("spring", 5.0, -math.inf, None),
        MergeRecord(1, 2, False, 6.0, "ticket"),
        AdjustmentRecord("ticket-81", 1, -50, None, 7.0, None),
        AdjustmentRecord("ticket-82", 1, 50, "ctf", 7.0, "outage"),
    ]
    with closing(Journal(tmp_path / "games.journal")) as journal:
        journal.commit_batch(Batch(new_player_ids=list("abc"), operations=operations), [], {})
        assert journal.read_all_except_games().operations == operations


def test_operation_omits_its_defaults_and_refuses_unknown_names():
    blob, reason = encode_operation(VoidRecord("g1", True, 1.5, "cheating"))
    fields = {"game_id": "g1", "is_voided": True, "sent_at": 1.5}
    assert (msgpack.decode(strip_checksum(blob)), reason) == (["void", fields], "cheating")
    with pytest.raises(UnknownFieldError, match="the field 'refund' in a void operation"):
        decode_operation(msgpack.encode(["void", fields | {"refund": 1}]), None)
    with pytest.raises(UnknownFieldError, match="an operation of type 'promotion'"):
        decode_operation(msgpack.encode(["promotion", {}]), None)
