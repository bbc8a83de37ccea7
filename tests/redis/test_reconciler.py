"""A reconciliation finds players whose points changed, even if the outbox does not have them."""

import asyncio

from harness.games import make_game
from hnstream.matchmaking.redis_keys import RedisKeys
from hnstream.redis.commands import CommandBuilder
from hnstream.redis.published_state import PublishedState
from hnstream.redis.reconciler import Reconciler
from hnstream.storage.journal import Journal
from tests.support.clock import SimulatedClock
from tests.support.publishing import create_publishing_runtime
from tests.support.runtime import ingest_messages


def test_player_whose_points_alone_changed_is_stale(tmp_path):
    async def run_test():
        runtime = create_publishing_runtime(Journal(tmp_path / "games.journal"), SimulatedClock())
        queries, outbox = runtime.queries, runtime.outbox
        published = PublishedState(queries, CommandBuilder(queries, RedisKeys("games")))
        await ingest_messages(runtime, [make_game("ann", "bo")])
        published.stage_ratings(players := outbox.drain_changes().players)
        published.stage_leaderboards(players)

        await ingest_messages(runtime, [{"op": "adjust", "id": "t", "player": "bo", "points": 1}])
        reconciler = Reconciler(queries, published, outbox)
        outbox.request_reconciliation(tolerance_points=5)
        outbox.drain_changes()
        reconciler.poll_requests()
        await outbox.has_changes.wait()
        reconciler.poll_requests()
        assert queries.ledger.players.get_ids(reconciler.pop_players(10).tolist()) == ["bo"]
        await runtime.close()

    asyncio.run(run_test())
