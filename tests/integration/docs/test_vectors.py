"""An independent implementation of the formulas in docs/matchmaking.md, checked against vectors.

`redis_hashes` is the raw content of Redis: a dict of fields for each key.
"""

import json
import math
from datetime import datetime

import msgspec
import pytest

from harness.redis_client import connect_redis
from hnstream.client import Ratings
from tests.support.factories import make_mixed_games
from tests.support.paths import REPOSITORY_ROOT
from tests.support.team_details import make_detailed_games

VECTORS = json.loads((REPOSITORY_ROOT / "docs" / "vectors.json").read_text())
METADATA_KEY, RATINGS_KEY = VECTORS["redis"]
POINTS_PER_LOGIT = 400 / math.log(10)


def compute_current_rating(redis_hashes, player, mode=None):
    """Return the rating fields and the inactivity of `player` at the pool's latest game time."""
    metadata = redis_hashes[METADATA_KEY]
    constants = json.loads(metadata["constants"])
    stored = json.loads(redis_hashes[RATINGS_KEY].get(player, metadata["newcomer"]))
    idle_days = missed_season_count = 0
    if stored["last_played"]:
        last_played = datetime.fromisoformat(stored["last_played"]).timestamp()
        idle_days = max(constants["clock"] - last_played, 0) / 86400
        missed_season_count = sum(start > last_played for start in constants["seasons"].values())
    prior_variance = constants["newcomer"]["sigma"] ** 2
    mode_rating = stored["modes"].get(mode, stored)
    is_unplayed_mode = bool(mode) and mode not in stored["modes"]
    variance = (
        mode_rating["sigma"] ** 2
        + min(constants["daily_drift"] ** 2 * idle_days, prior_variance)
        + min(constants["season_spread"] ** 2 * missed_season_count, prior_variance)
        + is_unplayed_mode * constants["mode_spread"] ** 2
    )
    decayed_activity = stored["activity"] * math.exp(-idle_days / 14)
    inactivity = 1 / (1 + decayed_activity) - 1 / (1 + stored["games"])
    rating = {
        "rating": mode_rating["rating"],
        "sigma": math.sqrt(variance),
        "games": 0 if is_unplayed_mode else mode_rating["games"],
        "points": None if is_unplayed_mode else mode_rating.get("points"),
        "tier": None if is_unplayed_mode else mode_rating.get("tier"),
    }
    return rating, inactivity


def compute_prediction(
    redis_hashes, teams, mode=None, sides=None, parties=(), roles=None, bots=None
):
    """Return the fields of the prediction for a game between `teams`."""
    constants = json.loads(redis_hashes[METADATA_KEY]["constants"])
    is_paper_model = constants["model"] == "paper"
    roles, bots = (labels or [[]] * len(teams) for labels in (roles, bots))
    mean_size = sum(map(len, teams + bots)) / len(teams)
    strengths, logit_variance = [], 0
    sides = sides or [None] * len(teams)
    for team, side, team_roles, team_bots in zip(teams, sides, roles, bots, strict=True):
        size = len(team) + len(team_bots)
        player_weight = 1 if is_paper_model else math.sqrt(mean_size) / size
        size_feature = size - mean_size if is_paper_model else math.log(size / mean_size)
        strength = constants["team_size"] * size_feature
        strength += player_weight * sum(constants["roles"].get(role, 0) for role in team_roles)
        strength += player_weight * sum(
            constants["bots"].get(bot, 1500) - 1500 for bot in team_bots
        )
        for player in team:
            rating, inactivity = compute_current_rating(redis_hashes, player, mode)
            party_size = next((len(party) for party in parties if player in party), 1)
            effective_rating = (
                rating["rating"]
                + constants["rust"] * inactivity
                + constants["party"] * math.log(party_size)
            )
            strength += player_weight * (effective_rating - 1500)
            logit_sigma = player_weight * rating["sigma"] / POINTS_PER_LOGIT
            logit_variance += 2 / len(teams) * logit_sigma**2
        strengths.append(strength + constants["sides"].get(side, 0))
    calibrations = constants["two_teams" if len(teams) == 2 else "many_teams"]
    calibration = calibrations.get(mode, calibrations[""])
    attenuation = math.sqrt(1 + math.pi * logit_variance / 8)
    slope = calibration["temperature"] / POINTS_PER_LOGIT / attenuation
    softmax_weights = [math.exp(slope * strength) for strength in strengths]
    probabilities = [weight / sum(softmax_weights) for weight in softmax_weights]
    closeness = math.sqrt(sum(probability * (1 - probability) for probability in probabilities) / 2)
    draw_odds = calibration["draw_odds"] * closeness
    draw_probability = draw_odds / (1 + draw_odds)
    strength_scale = mean_size if is_paper_model else math.sqrt(mean_size)
    return {
        "win": [probability * (1 - draw_probability) for probability in probabilities],
        "draw": draw_probability,
        "quality": 2 * min(probabilities) / (min(probabilities) + max(probabilities)),
        "strength": [1500 + strength / strength_scale for strength in strengths],
    }


def assert_fields_close(actual, expected):
    for field, value in expected.items():
        assert msgspec.to_builtins(actual)[field] == pytest.approx(value, abs=1e-5), field


def test_documented_formulas_and_client_match_vectors(redis):
    redis_hashes = VECTORS["redis"]
    for key, fields in redis_hashes.items():
        connect_redis(redis).hset(key, mapping=fields)
    client = Ratings(redis.url)
    for case in VECTORS["ratings"]:
        rating, _ = compute_current_rating(redis_hashes, **case["ask"])
        assert_fields_close(rating, case["answer"])
        assert_fields_close(client.rating(**case["ask"]), case["answer"])
    for case in VECTORS["predictions"]:
        assert_fields_close(compute_prediction(redis_hashes, **case["ask"]), case["answer"])
        assert_fields_close(client.predict(**case["ask"]), case["answer"])


@pytest.mark.parametrize("model", ["live", "paper"])
def test_documented_formulas_match_client_on_daemon_output(daemons, redis, model):
    daemon = daemons.start("--model", model, redis=redis)
    daemon.post_messages(make_mixed_games(1) + make_detailed_games(40))
    daemon.wait_until_converged(100)
    daemon.stop()
    redis_hashes = {key: connect_redis(redis).hgetall(key) for key in (METADATA_KEY, RATINGS_KEY)}
    for case in VECTORS["predictions"]:
        expected = compute_prediction(redis_hashes, **case["ask"])
        assert_fields_close(Ratings(redis.url).predict(**case["ask"]), expected)
