"""Reference implementations that share no code with `hnstream`."""

import math

import numpy as np


def compute_win_probability(rating_difference):
    """Return the Elo win probability for an advantage of `rating_difference` points."""
    return 1 / (1 + math.pow(10, -rating_difference / 400))


def solve_dense_skills(games, ridge, outcome):
    """Return the paper model's skills, by player id, from a dense solve over two-team `games`.

    Builds the gradient matrix G of the regularised hypernode graph, as in sections 2.1 and 2.2 of
    the paper, and its Laplacian L = G^T G. The columns of G are the players, one outcome node per
    game and the regularisation node, whose edges have weight `ridge`. With the outcome nodes (c)
    clamped to y, the harmonic solution x of the free nodes (f) satisfies L_ff x = -L_fc y.

    y is 0 for a draw. Otherwise it is 1 if `outcome` is "win", or else the score difference.
    """
    players = sorted(
        {player for game in games for team in game["teams"] for player in team["players"]}
    )
    player_count, game_count = len(players), len(games)
    node_count = player_count + game_count + 1
    gradient = np.zeros((game_count + player_count, node_count))
    outcomes = np.zeros(game_count)
    for row, game in enumerate(games):
        winner, loser = sorted(game["teams"], key=lambda team: team["rank"])
        for sign, team in (1, winner), (-1, loser):
            for player, weight in zip(team["players"], team["weights"], strict=True):
                gradient[row, players.index(player)] = sign * weight
        gradient[row, player_count + row] = -1
        if winner["rank"] < loser["rank"]:
            outcomes[row] = 1 if outcome == "win" else winner["score"] - loser["score"]
    gradient[game_count:, :player_count] = -np.sqrt(ridge) * np.eye(player_count)
    gradient[game_count:, -1] = np.sqrt(ridge)
    laplacian = gradient.T @ gradient
    free_nodes = [*range(player_count), node_count - 1]
    clamped_nodes = list(range(player_count, node_count - 1))
    right_hand_side = -laplacian[np.ix_(free_nodes, clamped_nodes)] @ outcomes
    free_block = laplacian[np.ix_(free_nodes, free_nodes)]
    skills = np.linalg.lstsq(free_block, right_hand_side, rcond=1e-12)[0]
    return dict(zip(players, skills[:player_count].tolist(), strict=True))
