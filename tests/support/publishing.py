"""Shared setup for tests that publish an in-process pool to a real Redis server."""

from harness.redis_client import connect_redis
from hnstream.rating.options import EligibilityRules
from tests.support.runtime import create_runtime

RATINGS_KEY = "hn:{games}:ratings"
LEADERBOARD_KEY = "hn:{games}:board"
META_KEY = "hn:{games}:meta"


def create_publishing_runtime(journal, clock):
    """Return a runtime with an outbox, in which one game qualifies for the leaderboard."""
    eligibility = EligibilityRules(placement_games=1)
    return create_runtime(journal, clock, has_publisher=True, eligibility=eligibility)


def read_leaderboard_members(redis_server):
    return set(connect_redis(redis_server).zrange(LEADERBOARD_KEY, 0, -1))
