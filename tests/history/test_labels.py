"""A game over a label limit is rated without the label, and unused labels are released."""

import random

import pytest

from harness.games import make_game, make_team
from hnstream.history.packing import NameTables, unpack_game
from hnstream.messages import limits
from tests.support.factories import make_rater


def make_labelled_game(game_id, label=None, players=("ann", "bo"), **fields):
    winner, label = players[0], label or game_id
    return make_game(make_team(winner, side=label), players[1], id=game_id, mode=label, **fields)


JUNK_GAMES = [make_labelled_game(f"junk{number}") for number in range(300)]
JUNK_VOIDS = [{"op": "void", "id": game["id"]} for game in JUNK_GAMES]
NEW_GAME = make_labelled_game("ctf", players=("ann", "cy"))


def read_labels(stored, game_id):
    compacted = stored.ledger.find_compacted_games([game_id]).get(game_id)
    names = NameTables.for_known_game(stored.ledger, game_id, compacted)
    game = unpack_game(names, game_id, *stored.ledger.load_game(game_id, compacted))
    return game.mode, game.teams[0].side


def test_game_over_the_limit_is_rated_once_without_its_labels(stored):
    result = stored.ingest_messages(*JUNK_GAMES)
    assert (result.accepted_count, result.ignored_fields) == (300, {"mode": 45, "side": 45})
    stored.restart()
    assert stored.ingest_messages(*JUNK_GAMES).duplicate_count == 300
    rating = stored.solve_ratings()["ann"]
    assert (rating.games, len(rating.modes)) == (300, limits.MAX_MODES)


@pytest.mark.parametrize("length", [limits.MAX_LABEL_LENGTH + 1, 10_000])
def test_overlong_label_is_ignored(stored, length):
    game = make_labelled_game("g", "x" * length)
    result = stored.ingest_messages(game, game)
    assert (result.accepted_count, result.duplicate_count) == (1, 1)
    assert result.ignored_fields == {"mode": 1, "side": 1}


def test_voids_release_labels_within_one_batch_of_a_rater():
    rater = make_rater([*JUNK_GAMES, *JUNK_VOIDS, NEW_GAME])
    expected = make_rater([NEW_GAME]).rating("ann")
    assert rater.rating("ann").modes.keys() == {"ctf"}
    assert rater.rating("ann").modes["ctf"].rating == pytest.approx(expected.modes["ctf"].rating)
    assert rater.pool.ledger.list_used_modes() == ["ctf"]


def test_unvoided_game_keeps_its_labels_and_erased_player_after_reassignment(stored):
    stored.ingest_messages(*JUNK_GAMES, *JUNK_VOIDS, {"op": "erase", "player": "bo"})
    stored.ingest_messages(NEW_GAME)
    stored.restart()
    assert read_labels(stored, "junk0") == ("junk0", "junk0")
    stored.ingest_messages({"op": "unvoid", "id": "junk0"})
    stored.restart(rebuild=True)
    ratings = stored.solve_ratings()
    assert ratings.keys() == {"ann", "cy"}
    assert {name: mode.games for name, mode in ratings["ann"].modes.items()} == {
        "ctf": 1,
        "junk0": 1,
    }


def test_labels_of_compacted_games_are_released_by_a_rebuild(stored):
    stored.ingest_messages(*JUNK_GAMES)
    stored.compact_games(2 * 280)
    stored.ingest_messages(*JUNK_VOIDS)
    stored.restart()
    assert stored.ingest_messages(make_labelled_game("early")).ignored_fields.total() == 2
    stored.restart(rebuild=True)
    assert not stored.ingest_messages(NEW_GAME).ignored_fields
    assert stored.solve_ratings()["ann"].modes.keys() == {"ctf"}


@pytest.mark.parametrize("seed", range(6))
def test_no_game_ever_gets_the_label_of_another(stored, monkeypatch, seed):
    monkeypatch.setattr(stored.ledger.modes, "max_number", 4)
    monkeypatch.setattr(stored.ledger.sides, "max_number", 4)
    rng, latest_games = random.Random(seed), {}

    def make_message():
        game_id, action = f"g{rng.randrange(12)}", rng.choice(["game", "void", "void", "unvoid"])
        if action != "game":
            return {"op": action, "id": game_id}
        revision = latest_games.get(game_id, {}).get("revision", 0) + 1
        label = f"label{rng.randrange(9)}"
        latest_games[game_id] = make_labelled_game(game_id, label, revision=revision)
        return latest_games[game_id]

    def check_labels():
        for game_id, game in latest_games.items():
            assert set(read_labels(stored, game_id)) <= {game["mode"], None}

    for step in range(60):
        assert not stored.ingest_messages(*(make_message() for _ in range(step % 9))).rejected
        if step in (40, 50):
            stored.compact_games(20)
        check_labels()
    assert stored.ingest_messages(*latest_games.values()).duplicate_count == len(latest_games)
    assert stored.ledger.modes.list_labels_at(0) != stored.ledger.modes.labels
    stored.restart(rebuild=True)
    check_labels()
    active_ids = latest_games.keys() - stored.ledger.void_reasons.keys()
    active_modes = {read_labels(stored, game_id)[0] for game_id in active_ids} - {None}
    assert set(stored.ledger.list_used_modes()) == active_modes
