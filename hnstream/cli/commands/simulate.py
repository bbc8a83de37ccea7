from typing import BinaryIO

import click

from hnstream.cli.output import report_errors, write_json_lines
from hnstream.messages import limits
lazy from hnstream.analysis.simulator import LadderSimulator


@click.command("simulate", context_settings={"show_default": True})
@click.option("--players", type=click.IntRange(2, 100_000_000), default=1_000)
@click.option("--games", type=click.IntRange(0), default=10_000)
@click.option("--seed", type=click.IntRange(0), default=0)
@click.option("--teams", type=click.IntRange(2, limits.MAX_PARTICIPANTS), default=2)
@click.option("--team-size", type=click.IntRange(1), help="[default: 5, or as many as fit]")
@click.option("--days", type=click.FloatRange(0, 365), default=90.0, help="From 2026-01-01.")
@click.option("--stats", "has_statistics", is_flag=True, help="Add eight statistics per player.")
@click.option("--roles", "has_roles", is_flag=True, help="Give each player one of four roles.")
@click.option("--bots", "has_bots", is_flag=True, help="Put a bot in about one game in ten.")
@click.option("--truth", type=click.File("wb"), help="Write the final true skills to this file.")
def simulate_ladder(
    players: int,
    games: int,
    seed: int,
    teams: int,
    team_size: int | None,
    days: float,
    truth: BinaryIO | None,
    **features: bool,
) -> None:
    """Print the games of a simulated ladder, as JSON Lines."""
    team_size = team_size or max(min(5, players // teams), 1)
    with report_errors():
        simulator = LadderSimulator(players, seed, team_size, teams, **features)
    write_json_lines(simulator.generate_games(games, days))
    if truth:
        skills = enumerate(simulator.get_true_skills().round(1).tolist())
        write_json_lines(
            ({"player": str(player), "skill": skill} for player, skill in skills), truth
        )
