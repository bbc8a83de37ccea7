"""Extracts and compares ratings."""

import msgspec

from hnstream import Rater


def get_rating_values(rater):
    """Return each player's `rating` field, by player id."""
    return {player: rating.rating for player, rating in rater.ratings().items()}


def get_skill_values(rater):
    """Return each player's `skill` field, by player id."""
    return {player: rating.skill for player, rating in rater.ratings().items()}


def assert_same_ratings(actual, expected, tolerance=1.0):
    """Assert the same players and game counts, and `rating` and `sigma` within `tolerance` points.

    `actual` and `expected` are each a `Rater` or a non-empty dict of JSON ratings by player id.
    """
    actual, expected = _to_json_ratings(actual), _to_json_ratings(expected)
    assert actual
    assert actual.keys() == expected.keys()
    for player, rating in actual.items():
        assert rating["games"] == expected[player]["games"], player
        for field in "rating", "sigma":
            assert abs(rating[field] - expected[player][field]) <= tolerance, (player, field)


def _to_json_ratings(source):
    """Convert a `Rater` to the form that Redis stores: ratings as of each player's last game."""
    if not isinstance(source, Rater):
        return source
    _, ratings = source.read_stored_ratings(source.ratings())
    return msgspec.to_builtins(ratings)
