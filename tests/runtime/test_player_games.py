"""A player's report lists the games that count for their account, with the stored points."""

import asyncio
import shutil

import pytest

from harness.games import make_game
from hnstream.rating.options import EligibilityRules
from hnstream.storage.journal import Journal
from tests.support.clock import SimulatedClock
from tests.support.paths import MINIMAL_JOURNAL_DIRECTORY
from tests.support.results import make_ranked_messages
from tests.support.runtime import create_runtime, ingest_messages


async def read_games(runtime, player_id, offset=0, limit=1_000):
    queries = runtime.queries
    [account] = queries.find_accounts([player_id]).tolist()
    _, games = await queries.read_player_history(account, queries.rating(player_id), offset, limit)
    return games


def list_active_game_ids(ledger, player_id):
    """Return those that any id of the player's account played, latest arrival first."""
    members = ledger.merges.list_members(ledger.players.find_number(player_id))
    indexes = {*ledger.history.find_participations(player)["game"].tolist() for player in members}
    return [ledger.game_ids[i] for i in sorted(indexes, reverse=True) if ledger.active_mask[i]]


@pytest.mark.parametrize("seed", range(3))
def test_pages_list_each_active_game_once_under_any_mix_of_operations(tmp_path, seed):
    async def run_test():
        journal, rules = Journal(tmp_path / "games.journal"), EligibilityRules(placement_games=1)
        runtime = create_runtime(journal, SimulatedClock(), eligibility=rules)
        await ingest_messages(runtime, make_ranked_messages(seed, game_count=40))
        results = await runtime.results.read_results(0, 1_000)
        for player_id in (f"p{number}" for number in range(0, 14, 2)):
            games = await read_games(runtime, player_id)
            expected_ids = list_active_game_ids(runtime.queries.ledger, player_id)
            assert [game.id for game in games] == expected_ids
            assert await read_games(runtime, player_id, offset=3, limit=4) == games[3:7]
            recorded_games = [game for game in games if game.sequence]
            assert recorded_games
            assert all(results[game.sequence - 1].game == game.id for game in recorded_games)
        await runtime.close()

    asyncio.run(run_test())


def test_games_from_before_the_upgrade_follow_the_recorded_ones_without_points(tmp_path):
    async def run_test():
        path = shutil.copy(MINIMAL_JOURNAL_DIRECTORY / "games.journal", tmp_path)
        journal, rules = Journal(tmp_path / path), EligibilityRules(placement_games=1)
        runtime = create_runtime(journal, SimulatedClock(), eligibility=rules)
        ledger = runtime.queries.ledger
        player_id = ledger.players.get_id(ledger.history.participants["player"][0])
        old_ids = list_active_game_ids(ledger, player_id)
        await ingest_messages(runtime, [make_game(player_id, "opponent", id="new")])

        new_game, *old_games = await read_games(runtime, player_id)
        assert (new_game.id, new_game.points) == ("new", runtime.queries.rating(player_id).points)
        assert new_game.points_change > 0
        assert [game.id for game in old_games] == old_ids
        assert {(game.sequence, game.points_change) for game in old_games} == {(None, None)}
        await runtime.close()

    asyncio.run(run_test())
