"""Statistics, roles and bots in a stored pool: operations, restarts and compaction."""

import random
from contextlib import closing

import msgspec
import pytest

from harness.games import DAY_SECONDS, START_TIME, make_game, make_team
from hnstream.history.admission import BatchBuilder
from hnstream.history.packing import NameTables, unpack_game
from hnstream.messages import limits
from hnstream.messages.decoding import convert_message
from hnstream.rating.online_update import BatchUpdate
from hnstream.rating.queries import PoolQueries
from tests.support.factories import make_rater
from tests.support.ratings import assert_same_ratings
from tests.support.results import list_entries, sum_points
from tests.support.stored_pool import StoredPool
from tests.support.team_details import make_bot_team, make_detailed_games

GAMES = make_detailed_games(400)


@pytest.fixture
def stored(tmp_path):
    with closing(StoredPool(tmp_path, START_TIME + 100 * DAY_SECONDS)) as stored:
        yield stored


def solve_as_json(stored):
    return msgspec.to_builtins(stored.solve_ratings())


def read_visible_state(stored):
    queries = PoolQueries(stored.pool)
    return queries.read_all_ratings(), queries.get_constants(), queries.compute_statistic_weights()


@pytest.mark.parametrize("seed", range(3))
def test_voids_corrections_and_merges_equal_a_clean_history(stored, seed):
    rng, games = random.Random(seed), {game["id"]: game for game in GAMES}
    replacements = make_detailed_games(20, seed + 1)
    alias_games = make_detailed_games(30, seed + 1, player_count=6)
    for game in alias_games:
        game["id"] = f"alias-{game['id']}"
    renamed = msgspec.json.decode(msgspec.json.encode(alias_games).replace(b'"p0"', b'"alt"'))
    stray_team = make_team("p1", stats={"stray": [9]}, roles=["stray"], bots=["stray"])
    stored.ingest_messages(make_game(stray_team, "p2", id="stray", day=0), *GAMES, *renamed)
    stored.solve_ratings()
    operations = [{"op": "void", "id": "stray"}, {"op": "merge", "player": "alt", "into": "p0"}]
    for game, replacement in zip(rng.sample(GAMES, 20), replacements, strict=True):
        if rng.random() < 0.5:
            operations.append({"op": "void", "id": games.pop(game["id"])["id"]})
        else:
            games[game["id"]] = game | {"teams": replacement["teams"]}
            operations.append(games[game["id"]] | {"revision": 1})
    assert stored.ingest_messages(*operations).accepted_count == len(operations)

    expected = make_rater([*games.values(), *alias_games])
    expected_weights = PoolQueries(expected.pool).compute_statistic_weights()
    for _ in range(2):
        assert_same_ratings(solve_as_json(stored), msgspec.to_builtins(expected.ratings()), 0.1)
        assert read_visible_state(stored)[2] == pytest.approx(expected_weights, abs=0.01)
        stored.restart()


def test_restart_keeps_both_parts_of_the_last_change(stored):
    stored.ingest_messages(*GAMES[:300])
    stored.solve_ratings()
    stored.ingest_messages(*GAMES[300:])

    def read_last_games():
        return {id_: rating.last_game for id_, rating in read_visible_state(stored)[0].items()}

    expected = read_last_games()
    assert sum(abs(game.stats_change) > 0.01 for game in expected.values()) > 30
    stored.restart()
    assert read_last_games() == expected
    stored.solve_ratings()
    assert read_last_games() == expected


def test_batch_is_invisible_until_it_is_installed(stored):
    stored.ingest_messages(*GAMES[:300])
    stored.solve_ratings()
    expected, levels = read_visible_state(stored), stored.pool.skills.graph.levels.copy()
    new_team = make_team("new", stats={"kills": [50], "new": [1]}, roles=["new"], bots=["new"])
    games = [*GAMES[300:], make_game(new_team, make_team("p1", stats={"kills": [0]}))]
    builder = BatchBuilder(stored.ledger)
    builder.admit_messages(list(map(convert_message, games)), stored.now, [stored.now] * len(games))
    update = BatchUpdate(stored.pool, builder.build_batch())
    update.rate_games(is_visible=False)
    results = update.compute_results()
    assert read_visible_state(stored) == expected
    assert stored.pool.skills.graph.levels.tobytes() == levels.tobytes()
    update.install(results)
    assert read_visible_state(stored)[0].keys() - expected[0].keys() == {"new"}


def test_compacted_games_keep_their_fields_and_weights(stored):
    stored.ingest_messages(*GAMES)
    uncompacted = solve_as_json(stored)
    stored.compact_games(1_500)
    compacted, weights = solve_as_json(stored), read_visible_state(stored)[2]
    assert stored.ledger.prefix.game_count > 200
    assert weights["kills"] > 0 > weights["deaths"]
    assert_same_ratings(compacted, uncompacted, 40)
    stored.restart()
    assert_same_ratings(solve_as_json(stored), compacted, 0.05)
    assert stored.ingest_messages(*GAMES).duplicate_count == len(GAMES)
    changed = [
        team | {"stats": {"kills": [0] * len(team["players"])}} for team in GAMES[1]["teams"]
    ]
    [(_, error)] = stored.ingest_messages(GAMES[1] | {"teams": changed}).rejected
    assert error.kind == "conflict"
    stored.restart(rebuild=True)
    assert_same_ratings(solve_as_json(stored), uncompacted, 0.05)


@pytest.mark.parametrize(
    ("field", "limit"),
    [("stats", limits.MAX_STATISTICS), ("roles", limits.MAX_ROLES), ("bots", limits.MAX_BOTS)],
)
def test_labels_past_the_limit_are_ignored_until_a_void_releases_one(stored, field, limit):
    def make_labelled_game(label):
        value = {label: [1.0]} if field == "stats" else [label]
        return make_game(make_team("a", **{field: value}), "b", id=label)

    def read_labels(game_id):
        ledger = stored.ledger
        names = NameTables.for_known_game(ledger, game_id, None)
        game = unpack_game(names, game_id, ledger.history, ledger.find_game_index(game_id))
        return list(getattr(game.teams[0], field) or ())

    games = [make_labelled_game(str(number)) for number in range(limit + 100)]
    result = stored.ingest_messages(*games)
    assert (result.accepted_count, result.ignored_fields) == (len(games), {field: 100})
    stored.ingest_messages({"op": "void", "id": "0"})
    assert not stored.ingest_messages(make_labelled_game("new")).ignored_fields
    stored.restart()
    assert list(map(read_labels, ["0", "new", str(limit)])) == [["0"], ["new"], []]
    assert stored.ingest_messages(*games).duplicate_count == len(games)


def test_results_keep_the_sign_of_the_outcome():
    rater = make_rater(GAMES[:200], placement_games=1)
    poor_stats = {"kills": [0, 30], "deaths": [30, 0], "assists": [0, 30]}
    upset = make_game(make_team("new p1", stats=poor_stats), make_bot_team("easy"))
    rater.add([*GAMES[200:], upset])
    sum_points(results := rater.get_results())
    assert results[-1].teams[0].players[0].rating_change < 0
    for result in (result for result in results if len(result.teams) == 2):
        for team in result.teams:
            sign = 1 if team.rank == 1 else -1
            for entry in team.players:
                assert sign * entry.points_change > 0
                assert sign * (entry.rating_change - entry.stats_change) >= 0


def test_correction_keeps_the_prediction_of_each_team_of_bots():
    teams = "p1", make_bot_team("easy"), make_bot_team("hard")
    rater = make_rater(GAMES)
    rater.add(make_game(*teams, id="g"))
    rater.add([make_game(*teams, id="g", ranks=[3, 2, 1], revision=1), {"op": "void", "id": "g"}])
    results = rater.get_results(len(GAMES))
    [wins] = {tuple(team.win for team in result.teams) for result in results}
    assert len(set(wins)) == len(results) == 3
    assert sum(entry.points_change for entry in list_entries(results, "p1")) == 0
