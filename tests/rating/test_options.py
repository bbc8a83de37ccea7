"""The validation and the stored form of the options for points."""

import json
import math

import pytest

from hnstream import Rater
from hnstream.rating.options import PoolOptions


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"season_reset": 1.5}, "`season_reset` must be a number from 0 to 1, not 1.5"),
        ({"season_reset": math.nan}, "`season_reset` must be a number from 0 to 1, not nan"),
        ({"season_reset": "half"}, "`season_reset` must be a number from 0 to 1, not 'half'"),
        ({"leaderboard_by": "wins"}, "`leaderboard_by` must be 'rating' or 'points', not 'wins'"),
        ({"tiers": ["gold"]}, "`tiers` must map each name to its minimum points"),
        ({"tiers": {" ": 0}}, "a tier's name must be 1 to 64 printable characters"),
        ({"tiers": {"a\nb": 0}}, "a tier's name must be 1 to 64 printable characters"),
        ({"tiers": {"gold": 1600.5}}, "the tier 'gold' must be an integer"),
        ({"tiers": {"gold": 2**31}}, "the tier 'gold' must be an integer within"),
        ({"tiers": {"a": 5, "b": 5}}, "the tiers 'a' and 'b' both start at 5 points"),
    ],
)
def test_rater_rejects_invalid_option(options, message):
    with pytest.raises(ValueError, match=message):
        Rater(**options)


def test_stored_options_round_trip_through_json():
    options = PoolOptions(season_reset=0.5, tiers={"b": 9, "a": -1}, leaderboard_by="points")
    stored = json.loads(json.dumps(options.to_dict()))
    assert PoolOptions.from_dict(stored, {}) == options
    assert list(stored["tier"]) == ["a", "b"]


def test_default_options_equal_those_that_version_0_1_0_stored():
    stored = {"placement_games": 5, "active_days": 30.0, "window": 20_000_000}
    assert PoolOptions().to_dict() == stored
    assert PoolOptions.from_dict(stored, {}) == PoolOptions()
