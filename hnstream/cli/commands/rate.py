import csv
import sys
from itertools import compress
from typing import Any

import click
from msgspec import to_builtins

from hnstream.cli.input_file import InputFile, pass_input_file
from hnstream.cli.options.model import define_model_options
from hnstream.cli.options.pool import parse_pool_options, points_options
from hnstream.cli.output import print_table, report_errors, write_json_lines
from hnstream.files.cells import escape_id
from hnstream.files.csv_output import format_rating_row, make_rating_header
from hnstream.matchmaking.ratings import Rating
from hnstream.rating.options import PoolOptions
lazy from hnstream.analysis.svr import compute_svr_ratings
lazy from hnstream.cli.offline import ingest_file
lazy from hnstream.rating.queries import PoolQueries


@click.command("rate", context_settings={"show_default": True})
@click.option(
    "--format", "output_format", type=click.Choice(["table", "csv", "jsonl"]), default="table"
)
@click.option("--top", type=click.IntRange(1), help="Print only this many players.")
@click.option(
    "--soft-margin",
    type=click.FloatRange(1e-9, 1e12),
    help="The soft-margin parameter of --model svr.  [default: 1]",
)
@pass_input_file
@points_options
@define_model_options("svr")
def rate_file(
    input_file: InputFile,
    output_format: str,
    top: int | None,
    soft_margin: float | None,
    **options: Any,
) -> None:
    """Rate the games in FILE, and print every player, in the order of --leaderboard-by."""
    is_svr = options["model"] == "svr"
    if soft_margin and not is_svr:
        raise click.UsageError("--soft-margin needs --model svr")
    runner = ingest_file(input_file, parse_pool_options(options)).runner
    runner.solve_pool()
    pool = runner.pool
    with report_errors():
        if is_svr:
            ratings = compute_svr_ratings(pool, soft_margin or 1)
        else:
            ratings = PoolQueries(pool).read_all_ratings()
    items = list(ratings.items())
    if pool.options.leaderboard_by == "points":  # As on a leaderboard, and then the unplaced.
        placed_items = [item for item in items if item[1].points is not None]
        placed_items.sort(key=lambda item: (item[1].points, item[0]), reverse=True)
        items = placed_items + [item for item in items if item[1].points is None]
    _print_ratings(items[:top], output_format, pool.options)
    input_file.raise_if_rejected()


def _print_ratings(
    items: list[tuple[str, Rating]], output_format: str, options: PoolOptions
) -> None:
    header = make_rating_header(with_skill=options.fixed_settings.get("model") == "paper")
    if output_format == "jsonl":
        write_json_lines({"player": player_id} | to_builtins(rating) for player_id, rating in items)
    elif output_format == "csv":
        rows = (format_rating_row(escape_id(player_id), rating) for player_id, rating in items)
        csv.writer(sys.stdout).writerows([header, *rows])
    else:  # `last_sigma` is only for `hnstream seed` to read.
        mask = [name != "last_sigma" and (name != "tier" or bool(options.tiers)) for name in header]
        rows = (list(compress(format_rating_row(*item), mask)) for item in items)
        print_table(list(compress(header, mask)), rows)
