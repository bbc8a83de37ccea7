from itertools import zip_longest
from typing import Any

import click

from hnstream.cli.input_file import InputFile, pass_input_file
from hnstream.cli.output import escape_controls, print_table, write_json_lines
from hnstream.rating.options import PoolOptions
lazy from hnstream.analysis.centrality import CentralityRanking, central
lazy from hnstream.cli.offline import ingest_file


@click.command("central", context_settings={"show_default": True})
@click.option(
    "--by",
    "facets",
    type=click.Choice(["mode", "season"]),
    multiple=True,
    help="Also print a ranking for each mode or season.",
)
@click.option("--top", type=click.IntRange(1), default=10)
@click.option(
    "--exchanges",
    type=click.IntRange(1, 1_000),
    default=5,
    help="Diffusion steps. With few, players who meet rarely seen players rank highest. "
    "With many, only the game count matters.",
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON Lines, one ranking per line.")
@pass_input_file
def print_centrality(
    input_file: InputFile, facets: tuple[Any, ...], top: int, exchanges: int, as_json: bool
) -> None:
    """List the most central players and games in FILE.

    A value is a multiple of the mean. For a running pool, pipe `hnstream export all` to it.
    """
    pool = ingest_file(input_file, PoolOptions({"model": "paper"})).pool
    rankings = [*central(pool, facet, top, exchanges) for facet in dict.fromkeys([None, *facets])]
    if not rankings:
        raise click.ClickException("there are no games")
    if as_json:
        write_json_lines(rankings)
    else:
        for ranking in rankings:
            _print_ranking(ranking)
    input_file.raise_if_rejected()


def _print_ranking(ranking: CentralityRanking) -> None:
    if ranking.facet:
        click.echo("\n" + escape_controls(f"In the {ranking.facet} {ranking.name}"))
    players, games = (
        [(name, f"{value:.2f}") for name, value in values.items()]
        for values in (ranking.players, ranking.games)
    )
    rows = [[*player, *game] for player, game in zip_longest(players, games, fillvalue=("", ""))]
    print_table(["player", "value", "game", "value"], rows)
