"""`stats`, `roles` and `bots` are stored as sent or else ignored, and never rejected."""

import json
import random

import msgspec
import pytest

from harness.games import make_game, make_team
from hnstream.history.packing import NameTables, unpack_game
from hnstream.messages import limits
from hnstream.messages.decoding import convert_message, decode_message
from hnstream.messages.schema import BadMessage

DETAILS = {
    "stats": {"kills": [3, 0.1], "deaths": [None, -2]},
    "roles": ["tank", None],
    "bots": ["x"],
}
LONG_LABEL = "x" * (limits.MAX_LABEL_LENGTH + 1)
UNUSABLE_VALUES = {
    "stats": [
        7,
        [1, 2],
        {"a": 1},
        {"a": [1]},
        {"a": ["1", "2"]},
        {"": [1, 2]},
        {LONG_LABEL: [1, 2]},
    ],
    "roles": ["tank", ["tank"], [["tank"], "x"], [1.5, 2], [LONG_LABEL, "x"]],
    "bots": [2, "easy", [None], {"easy": 1}, [LONG_LABEL], ["x"] * limits.MAX_PARTICIPANTS],
}


def make_detailed_game(game_id="g", **fields):
    return make_game(make_team("ann bo", **DETAILS | fields), "cy", id=game_id)


def read_teams(stored, game_id="g"):
    names = NameTables.for_known_game(stored.ledger, game_id, None)
    game = unpack_game(names, game_id, *stored.ledger.load_game(game_id, None))
    return msgspec.to_builtins(game.teams)


def test_details_survive_a_restart(stored):
    game = make_detailed_game()
    game["teams"][1]["stats"] = {"deaths": [1], "assists": [2], "kills": [3]}
    game["teams"].insert(1, {"players": [], "bots": ["y", "x", "y"], "rank": 3})
    stored.ingest_messages(make_detailed_game("earlier"))
    assert not stored.ingest_messages(game).ignored_fields
    stored.restart()
    assert read_teams(stored) == game["teams"]
    assert stored.ingest_messages(game).duplicate_count == 1


@pytest.mark.parametrize("field", UNUSABLE_VALUES)
def test_unusable_field_is_ignored_and_the_others_are_kept(stored, field):
    for index, value in enumerate(UNUSABLE_VALUES[field]):
        game = make_detailed_game(str(index), **{field: value})
        result = stored.ingest_messages(game, game, convert_message(game))
        assert (result.accepted_count, result.duplicate_count) == (1, 2), value
        assert result.ignored_fields == {field: 1}, value
        expected = {name: value for name, value in game["teams"][0].items() if name != field}
        assert read_teams(stored, str(index))[0] == expected


def test_team_of_unusable_bots_keeps_its_place(stored):
    game = make_game("ann", {"bots": [LONG_LABEL] * 2}, {"players": [], "bots": 3}, id="g")
    result = stored.ingest_messages(game, game)
    assert (result.duplicate_count, result.ignored_fields) == (1, {"bots": 1})
    assert [team.get("bots") for team in read_teams(stored)] == [None, ["", ""], [""]]
    assert stored.solve_ratings()["ann"].rating > 1500


@pytest.mark.parametrize(
    ("teams", "reason"),
    [
        (["ann", {"players": []}], r"needs a player or a bot - at `\$.teams\[1\].players`"),
        ([{"bots": ["x"]}, {"bots": ["y"]}], "only bots"),
        ([make_team("ann", stats=1), make_team("bo", weights=1)], r"teams\[1\].weights"),
    ],
)
def test_other_errors_still_reject_the_game(teams, reason):
    with pytest.raises(BadMessage, match=reason):
        convert_message(make_game(*teams))


def test_nan_is_a_missing_statistic_but_no_other_value():
    game = convert_message(make_detailed_game(stats={"kills": [float("nan"), 1]}))
    assert game.teams[0].stats == {"kills": [None, 1]}
    with pytest.raises(BadMessage):
        convert_message(make_detailed_game(score=float("nan")))


@pytest.mark.parametrize("field", DETAILS)
def test_added_field_is_a_duplicate_and_a_changed_one_is_a_conflict(stored, field):
    changed = {
        "stats": {"kills": [0.1, 3], "deaths": [-2, None]},
        "roles": [None, "tank"],
        "bots": ["x"] * 2,
    }
    stored.ingest_messages(make_detailed_game("bare", **{field: None}), make_detailed_game())
    result = stored.ingest_messages(
        make_detailed_game("bare"), make_detailed_game(**{field: changed[field]})
    )
    assert result.duplicate_count == 1
    assert [(index, error.kind) for index, error in result.rejected] == [(1, "conflict")]
    reordered = make_game(make_team("bo ann", **changed | {"bots": ["x"]}), "cy", id="g")
    assert stored.ingest_messages(reordered).duplicate_count == 1


@pytest.mark.parametrize(
    ("field", "limit"),
    [("stats", limits.MAX_STATISTICS), ("roles", limits.MAX_ROLES), ("bots", limits.MAX_BOTS)],
)
def test_label_past_the_limit_is_ignored_until_a_void_releases_one(stored, field, limit):
    def make_labelled_game(label):
        value = {label: [1]} if field == "stats" else [label]
        return make_game(make_team("ann", **{field: value}), "bo", id=label)

    games = [make_labelled_game(str(number)) for number in range(limit + 2)]
    assert stored.ingest_messages(*games).ignored_fields == {field: 2}
    assert stored.solve_ratings()["ann"].games == limit + 2
    stored.ingest_messages({"op": "void", "id": "0"})
    assert not stored.ingest_messages(new_game := make_labelled_game("new")).ignored_fields
    stored.restart()
    assert read_teams(stored, "new") == new_game["teams"]
    assert read_teams(stored, "0") == games[0]["teams"]


def test_no_json_value_in_these_fields_rejects_a_game(stored):
    rng = random.Random(0)

    def make_value(depth):
        scalars = [None, True, 0, -1.5, 1e308, 10**30, "", "a", "OVERFLOW"]
        if not depth or rng.random() < 0.2:
            return rng.choice(scalars)
        values = [make_value(depth - 1) for _ in range(rng.choice([0, 1, 2, 2, 2]))]
        return values if rng.random() < 0.6 else dict(zip("ab", values, strict=False))

    games = []
    for index in range(500):
        game = make_detailed_game(str(index), **{rng.choice(list(DETAILS)): make_value(2)})
        games.append(decode_message(json.dumps(game).replace('"OVERFLOW"', "1e999").encode()))
    assert stored.ingest_messages(*games).accepted_count == len(games)
    assert 1500 < stored.solve_ratings()["ann"].rating < 10_000
