"""`compute_capacity` must bound the gradient matrix, because kernels do no bounds checks."""

import pytest

from harness.games import make_game, make_team
from hnstream.history.columns import HistoryPosition
from hnstream.model.assembly import append_games
from hnstream.model.features import MatrixCapacity, compute_capacity
from hnstream.model.gradient import GradientMatrix
from hnstream.model.settings import Settings
from hnstream.model.skills import SkillState
from tests.support.factories import make_mixed_games

# Independent of `compute_capacity`, so that an error there fails a test and corrupts no memory.
OVERSIZED_CAPACITY = MatrixCapacity(edge_count=10**4, row_count=10**4, entry_count=10**5)


def measure_matrix_size(snapshot, model):
    history, skills = snapshot.history, SkillState(Settings(model), snapshot.season_starts)
    skills.allocate_nodes(history, snapshot.seeds, snapshot.player_count)
    matrix, order = GradientMatrix.allocate(OVERSIZED_CAPACITY), snapshot.sort_rated_games()
    append_games(matrix, skills.graph, skills.parameters, history, snapshot.outcomes, order)
    return MatrixCapacity._make(matrix.size.item())


@pytest.mark.parametrize("model", ["live", "paper"])
def test_capacity_bounds_the_matrix_of_mixed_games(make_snapshot, model):
    games = make_mixed_games(seed=1)
    # Each game is also checked alone, since spare capacity from others could hide its overflow.
    for subset in games, *([game] for game in games):
        snapshot = make_snapshot(subset)
        size = measure_matrix_size(snapshot, model)
        capacity = compute_capacity(snapshot.history.end)
        assert size.edge_count <= capacity.edge_count
        assert size.row_count <= capacity.row_count
        assert size.entry_count <= capacity.entry_count


def test_game_with_a_mode_sides_roles_a_bot_and_a_quitter_fills_the_capacity(make_snapshot):
    game = make_game(
        make_team("a b c", side="red", quit=["c"], roles=["x", "y", "z"]),
        make_team("d e", side="blue", roles=["x", "y"]),
        make_team("f g", side="green", roles=["x", "y"], bots=["easy"]),
        mode="ctf",
    )
    capacity = compute_capacity(HistoryPosition(game=1, team=3, participant=7, bot=1))
    assert measure_matrix_size(make_snapshot([game]), "live") == capacity
