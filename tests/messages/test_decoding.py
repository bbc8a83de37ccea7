import json
import math

import pytest

from harness.games import make_game, make_team
from hnstream.messages import limits
from hnstream.messages.decoding import convert_message, decode_message
from hnstream.messages.schema import BadMessage, Season, Void

NOON_SECONDS = 1_798_977_600
"""2027-01-03T12:00:00Z"""


def decode_as_json(message):
    return decode_message(json.dumps(message).encode())


@pytest.mark.parametrize(
    "time",
    [
        "2027-01-03T12:00:00Z",
        "2027-01-03t12:00:00z",
        "2027-01-03 12:00:00",
        "2027-01-03T13:30:00+01:30",
        "2027-01-03T12:00:00.000000000Z",
        NOON_SECONDS,
        NOON_SECONDS * 1000,
        float(NOON_SECONDS),
        str(NOON_SECONDS),
        str(NOON_SECONDS * 1000),
    ],
)
def test_every_time_format_decodes_to_epoch_seconds(time):
    assert decode_as_json(make_game("a", "b", time=time)).time == NOON_SECONDS


def test_date_decodes_to_midnight_utc_even_before_1970():
    assert decode_as_json(make_game("a", "b", time="2027-01-03")).time == NOON_SECONDS - 12 * 3600
    assert decode_as_json(make_game("a", "b", time="1969-12-31")).time == -86_400


def test_integer_ids_convert_to_strings_without_loss():
    max_uint64 = 2**64 - 1
    team = {"players": [max_uint64, -7], "quit": [str(max_uint64)]}
    game = decode_as_json(make_game(team, "b", id=max_uint64 - 1))
    assert (game.id, game.teams[0].players) == (str(max_uint64 - 1), [str(max_uint64), "-7"])


def test_lone_surrogate_is_rejected():
    """The journal could not encode it."""
    with pytest.raises(BadMessage, match="surrogates"):
        convert_message(make_game("a", "\ud800"))


def test_unknown_fields_and_nulls_are_ignored():
    minimal = make_game("a", "b", id=1)
    extended = make_game(
        make_team("a", kills=3, side=None), "b", id=1, map={"name": []}, weight=None, op=None
    )
    assert decode_as_json(extended) == decode_as_json(minimal)


def test_op_field_selects_an_operation_and_its_fields_are_normalised():
    void_with_teams = {**make_game("a", "b"), "op": "void", "id": 7, "reason": "x"}
    assert decode_as_json(void_with_teams) == Void("7", reason="x")
    assert decode_as_json({"op": "season", "name": 2, "time": "1970-01-02"}) == Season("2", 86_400)


INVALID_GAMES = [
    (make_game("a"), r"length >= 2 - at `\$.teams`"),
    (make_game("a", ""), r"\$.teams\[1\].players"),
    (make_game("a b", "c b"), r"appears twice - at `\$.teams\[1\].players\[1\]`"),
    (make_game({"players": [7]}, "7"), "appears twice"),
    (make_game({"players": [1.5]}, "b"), "got `float`"),
    (make_game({"players": [True]}, "b"), "got `bool`"),
    (make_game("a", "b", ranks=[1, None]), "every team needs a `rank`"),
    (make_game("a", "b", ranks=[None, None]), "every team needs a `rank`"),
    (make_game(make_team("a", weights=[1, 1]), "b"), "one weight for each player"),
    (make_game(make_team("a", quit=["b"]), "b"), "`quit` names a player who is not"),
    (make_game(make_team("a c", parties=[["a", "b"]]), "b"), "`parties` names a player who"),
    (make_game(make_team("a c", parties=[["a"], ["a"]]), "b"), "names a player twice"),
    (make_game("a", "b", baseline_win=[1]), "one probability for each team"),
    (make_game("a", "b", weight=1e9), r"<= 100.0 - at `\$.weight`"),
    (make_game(make_team("a", score=1e308), make_team("b", score=0)), r"\$.teams\[0\].score"),
    (make_game("a" * 257, "b"), "length <= 256"),
]
OVERSIZED_GAMES = [
    (make_game("a", "b", id=10**300), "over 256 characters"),
    (make_game({"players": [10**300]}, "b"), "over 256 characters"),
    (make_game("a", {"players": list(range(limits.MAX_PARTICIPANTS))}), "over 50,000 players"),
    (make_game("a", "b", note="x" * limits.MAX_MESSAGE_BYTES), "over 4,194,304 bytes"),
]


@pytest.mark.parametrize(
    ("kind", "message", "error_pattern"),
    [
        *(("invalid", *case) for case in INVALID_GAMES),
        ("invalid", {"op": "delete", "id": 1}, "Invalid value 'delete'"),
        ("invalid", {"op": "ban"}, "missing required field `player`"),
        ("invalid", {"teams": []}, "teams"),
        ("invalid", [], "Expected `object`"),
        *(("limit", *case) for case in OVERSIZED_GAMES),
        ("malformed", make_game(make_team("a", score=math.nan), make_team("b", score=0)), "JSON"),
        ("time", make_game("a", "b", time="03/01/2027"), "not RFC 3339"),
        ("time", make_game("a", "b", time=NOON_SECONDS * 10**6), "between the years"),
    ],
)
def test_reject_has_a_kind_and_names_the_cause(kind, message, error_pattern):
    with pytest.raises(BadMessage, match=error_pattern) as raised:
        decode_as_json(message)
    assert raised.value.kind == kind


@pytest.mark.parametrize(
    "record",
    [None, b"", b"\xff\xfe", b'{"id":"\xff"}', b'{"id":"\\ud800"}', b'{"x":' + b"[" * 10**5],
    ids=["tombstone", "empty", "binary", "invalid UTF-8", "lone surrogate", "deep nesting"],
)
def test_undecodable_record_raises_bad_message(record):
    with pytest.raises(BadMessage):
        decode_message(record)
