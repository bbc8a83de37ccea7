"""Statistics, roles and bots have the same guarantees as the rest of a game."""

import random

import numpy as np
import pytest

from harness.games import START_TIME, make_game, make_team
from hnstream.history.admission import BatchBuilder
from hnstream.messages import limits
from hnstream.messages.decoding import convert_message
from hnstream.rating.online_update import BatchUpdate
from hnstream.rating.reader_constants import build_constants
from tests.support.factories import make_mixed_games, make_rater
from tests.support.populations import Population, compute_rating_changes, compute_rms
from tests.support.ratings import assert_same_ratings
from tests.support.shooter import Shooter, remove_team_fields
from tests.support.stored_pool import StoredPool


def make_detailed_games(seed, game_count=150):
    """Return mixed games in which some teams have each field. Kills favour the lower ids."""
    rng, games = random.Random(seed), make_mixed_games(seed, game_count, 60)
    for game in games:
        game["time"] = START_TIME + (game["time"] - START_TIME) ** 0.5
        for team in game["teams"]:
            numbers = [int(player[1:]) for player in team["players"]]
            team["rank"] += sum(numbers) // (6 * len(numbers))
            values = {
                "kills": [rng.choice([None, *[rng.gauss(60 - n, 5)] * 9]) for n in numbers],
                "ping": [rng.random() for _ in numbers],
            }
            team["stats"] = dict(rng.sample(list(values.items()), rng.choice([0, 1, 2, 2, 2])))
            if rng.random() < 0.5:
                team["roles"] = [rng.choice(["tank", "healer", None]) for _ in numbers]
            team["bots"] = rng.choices(["easy", "hard"], k=rng.choice([0, 0, 0, 2]))
        if rng.random() < 0.1:
            game["teams"].insert(0, {"bots": ["easy"], "rank": 9})
    return games


def read_constants(rater):
    return build_constants(rater.pool, START_TIME)


@pytest.mark.parametrize("seed", range(3))
def test_converged_ratings_depend_only_on_the_active_games(seed):
    games, junk = make_detailed_games(seed), make_detailed_games(seed + 100, 20)
    junk[0]["teams"][-1]["stats"] = {"junk": [1] * len(junk[0]["teams"][-1]["players"])}
    expected = make_rater(games)
    assert (
        compute_rms(
            compute_rating_changes(make_rater(remove_team_fields(games, "stats")), expected)
        )
        > 10
    )

    shuffled = random.Random(seed).sample(games, len(games))
    corrections = [game | {"revision": 1} for game in shuffled[:30]]
    uncorrected = remove_team_fields(shuffled[:30], "stats", "roles")
    voids = [{"op": "void", "id": game["id"]} for game in junk]
    rater = make_rater([*junk, *uncorrected, *shuffled[30:], *voids, *corrections])
    assert_same_ratings(rater, expected, tolerance=0.05)


def test_voiding_every_game_with_statistics_removes_their_effect():
    games, plain_games = Shooter(40).play_games(200), Population(40).play_games(50)
    voids = [{"op": "void", "id": game["id"]} for game in games]
    assert_same_ratings(make_rater([*games, *plain_games, *voids]), make_rater(plain_games), 0.05)


def test_merged_account_has_the_statistics_of_both_ids():
    games = Shooter(40).play_games(300)
    renamed = [
        game
        | {
            "teams": [
                team | {"players": [p or "alt" for p in team["players"]]} for team in game["teams"]
            ]
        }
        for game in games[:150]
    ]
    rater = make_rater([*renamed, *games[150:], {"op": "merge", "player": "alt", "into": "0"}])
    assert_same_ratings(rater, make_rater(games), tolerance=0.05)


def test_online_update_approximates_the_solve():
    shooter = Shooter(120)
    rater = make_rater(shooter.play_games(1_500, players=80), spread=50)
    rater.add(shooter.play_games(100))
    online = rater.ratings()
    rater.solve()
    solved, newcomers = rater.ratings(), list(map(str, range(80, 120)))
    assert np.std([online[p].rating - solved[p].rating for p in newcomers]) < 15
    assert [online[p].sigma for p in newcomers] == pytest.approx(
        [solved[p].sigma for p in newcomers], rel=0.1
    )


def test_uncommitted_batch_changes_no_visible_state():
    games = make_detailed_games(0, 200)
    pool = make_rater(games[:150]).pool
    before = [array.tobytes() for array in pool.skills.graph]
    assert len(pool.skills.graph.levels)
    builder = BatchBuilder(pool.ledger)
    newcomer_game = make_game(
        make_team("new", stats={"kills": [1]}), make_team("p0", stats={"kills": [9]})
    )
    builder.admit_messages(
        list(map(convert_message, [*games[150:], newcomer_game])), 2 * START_TIME
    )
    update = BatchUpdate(pool, builder.build_batch())
    update.rate_games(is_visible=False)
    assert [array.tobytes() for array in pool.skills.graph] == before

    update.install(update.compute_results())
    expected = make_rater(games[:150]).pool
    visible_update = BatchUpdate(expected, update.batch)
    visible_update.rate_games(is_visible=True)
    assert np.array_equal(pool.skills.graph.levels, expected.skills.graph.levels)


def test_compaction_keeps_what_statistics_roles_and_bots_have_shown(tmp_path):
    shooter = Shooter(80)
    games = shooter.play_games(1_200)
    for game in games[::4]:
        for team in game["teams"]:
            team["roles"], team["bots"] = (
                shooter.rng.choice(["tank", "healer"], 4).tolist(),
                ["easy"],
            )
    stored = StoredPool(tmp_path, 2 * START_TIME)
    stored.ingest_messages(*games)
    before = stored.solve_ratings()
    stored.compact_games(5_000)
    stored.restart()
    after = stored.solve_ratings()
    stored.close()
    assert stored.ledger.prefix.game_count > 500
    assert compute_rms([after[player].rating - before[player].rating for player in before]) < 15
    assert np.mean([after[p].sigma / before[p].sigma for p in before]) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("weight", [1, limits.MAX_GAME_WEIGHT])
def test_one_game_with_extreme_details_has_a_bounded_effect(weight):
    shooter = Shooter(500)
    history, rng = shooter.play_games(1_500), shooter.rng
    before = make_rater(history, spread=60)
    for sizes in [1, 1], [1, 29], [15, 15], [1] * 30:
        players = rng.choice(500, sum(sizes), False)
        teams = [
            {
                "players": lineup,
                "stats": {
                    name: rng.choice([-1e38, 0, 1e300], len(lineup)) for name in ("kills", "new")
                },
                "roles": [f"role {index}"] * len(lineup),
                "bots": ["bot"] * int(rng.choice([0, 200])),
            }
            for index, lineup in enumerate(np.split(players, np.cumsum(sizes)[:-1]))
        ]
        game = make_game(*teams, weight=weight, time=rng.choice([history[0], history[-1]])["time"])
        after = make_rater([*history, game], spread=60)
        changes = compute_rating_changes(before, after, set(map(str, players)))
        assert compute_rms(changes) < (10 if weight == 1 else 60), sizes
        assert max(map(abs, read_constants(after).role_strengths.values())) < 80, sizes


def test_role_strength_is_learned_and_is_not_part_of_the_rating():
    population, strengths, games = Population(60), {"strong": 120, "weak": -120, None: 0}, []
    skills = dict(population.skills)
    for day in np.linspace(0, 60, 3_000).tolist():
        lineups = population.sample_teams([2, 2])
        roles = {p: population.rng.choice(list(strengths)) for lineup in lineups for p in lineup}
        roles |= {p: "strong" for p in roles if p in population.players[:10]}
        population.skills = {p: skills[p] + strengths[roles[p]] for p in roles}
        games.append(game := population.play_game(lineups, day))
        for team in game["teams"]:
            team["roles"] = [roles[player] for player in team["players"]]
    rater = make_rater(games)
    assert read_constants(rater).role_strengths == pytest.approx(
        {"strong": 120, "weak": -120}, abs=25
    )
    errors = [rater.rating(player).rating - skills[player] for player in population.players]
    assert np.mean(errors[:10]) == pytest.approx(np.mean(errors[10:]), abs=40)


@pytest.mark.parametrize("model", ["live", "paper"])
def test_bots_are_learned_and_are_not_players(model):
    population, games = Population(40), []
    population.skills |= {"easy": -400, "hard": 300}
    for day in np.linspace(0, 60, 2_000).tolist():
        lineups, bot = population.sample_teams([3, 3]), population.rng.choice(["easy", "hard"])
        bot_count = population.rng.randint(0, 3)
        lineups[0][:bot_count] = [bot] * bot_count
        games.append(game := population.play_game(lineups, day))
        game["teams"][0] |= {"players": lineups[0][bot_count:], "bots": lineups[0][:bot_count]}
    rater = make_rater(games, model=model)
    assert sorted(rater.ratings()) == sorted(population.players)
    bot_ratings = read_constants(rater).bot_ratings
    assert bot_ratings["easy"] < 1400 < 1550 < bot_ratings["hard"]
    if model == "live":
        mean_skill = np.mean([population.skills[player] for player in population.players])
        expected = {bot: 1500 + population.skills[bot] - mean_skill for bot in bot_ratings}
        assert bot_ratings == pytest.approx(expected, abs=60)
