"""The options for where pools are stored, and how they are rated."""

from pathlib import Path
from typing import Any

import click

from hnstream.cli.options.decorators import combine_options, define_option
from hnstream.cli.options.model import define_model_options, parse_fixed_settings
from hnstream.cli.options.tiers import tier_option
from hnstream.cli.output import report_errors
from hnstream.rating.options import LEADERBOARD_SCORES, EligibilityRules, PoolOptions

data_directory_option = define_option(
    "--data-dir",
    type=click.Path(file_okay=False, path_type=Path),
    default="hnstream-data",
    show_default=True,
    help="The directory that holds the journals.",
)

points_options = combine_options(
    define_option(
        "--placement-games",
        type=click.IntRange(1),
        default=EligibilityRules().placement_games,
        show_default=True,
        help="Games before a player has points, and games in a season before they are on its "
        "leaderboards.",
    ),
    tier_option,
    define_option(
        "--season-reset",
        metavar="FRACTION",
        type=click.FloatRange(0, 1),
        default=PoolOptions.season_reset,
        show_default=True,
        help="How far points move towards 1500 when a season starts.",
    ),
    define_option(
        "--leaderboard-by",
        type=click.Choice(LEADERBOARD_SCORES),
        default=PoolOptions.leaderboard_by,
        show_default=True,
        help="The value that players are ranked by.",
    ),
)

pool_options = combine_options(
    points_options,
    define_option(
        "--active-days",
        type=click.FloatRange(0, min_open=True),
        default=EligibilityRules().active_days,
        show_default=True,
        help="Days without a game before a player leaves the leaderboards.",
    ),
    define_option(
        "--window",
        metavar="PARTICIPANTS",
        type=click.IntRange(100, 500_000_000),
        default=PoolOptions.window,
        show_default=True,
        help="How many participants (one player in one game) stay in memory before the oldest "
        "games are compacted.",
    ),
    define_model_options(),
)


def parse_pool_options(options: dict[str, Any]) -> PoolOptions:
    with report_errors():
        return PoolOptions.from_dict(options, parse_fixed_settings(options))
