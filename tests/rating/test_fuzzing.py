"""A corrupted game is either rejected with a reason, or rated and solved without error."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st

from hnstream.messages.decoding import decode_message
from hnstream.messages.schema import BadMessage
from hnstream.rating.offline import OfflineRunner
from hnstream.rating.options import PoolOptions
from hnstream.rating.queries import PoolQueries
from tests.support.factories import make_mixed_games

OPTIONAL_FIELDS = ["op", "time", "mode", "revision", "baseline_win", "weights", "parties", "quit"]

json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=12),
    lambda children: (
        st.lists(children, max_size=3) | st.dictionaries(st.text(max_size=4), children, max_size=2)
    ),
    max_leaves=5,
)


def assert_rejected_or_rated(record):
    try:
        message = decode_message(record)
    except BadMessage as error:
        reason = error.reason
    else:
        runner = OfflineRunner(PoolOptions())
        list(runner.ingest_messages([message]))
        assert runner.solve_pool().converged
        ratings = PoolQueries(runner.pool).read_all_ratings()
        assert all(rating.sigma > 0 for rating in ratings.values())
        return
    assert reason.encode()


@settings(max_examples=600)
@given(st.integers(0, 99), st.data())
def test_game_with_an_arbitrary_field_value_is_rejected_or_rated(seed, data):
    [game] = make_mixed_games(seed, game_count=1)
    target = data.draw(st.sampled_from([game, *game["teams"]]))
    target[data.draw(st.sampled_from([*OPTIONAL_FIELDS, *target]))] = data.draw(json_values)
    assert_rejected_or_rated(json.dumps(game).encode())


@settings(max_examples=600)
@given(st.integers(0, 99), st.integers(0, 300), st.integers(0, 5), st.binary(max_size=5))
def test_game_with_spliced_bytes_is_rejected_or_rated(seed, offset, deleted_count, inserted):
    record = json.dumps(make_mixed_games(seed, game_count=1)[0]).encode()
    assert_rejected_or_rated(record[:offset] + inserted + record[offset + deleted_count :])
