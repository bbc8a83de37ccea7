"""The options that select a model and fix its settings."""

from collections.abc import Callable
from typing import Any

import click

from hnstream.cli.extras import require_extra
from hnstream.cli.options.config_file import config_option
from hnstream.cli.options.decorators import combine_options, define_option
from hnstream.cli.output import report_errors
from hnstream.model.settings import TUNABLE_RANGES, Settings

_DESCRIPTIONS = {
    "spread": "the standard deviation of newcomers' skills, in points",
    "mode_spread": "the standard deviation of a player's skill between modes, in points",
    "daily_drift": "the drift of a skill in one day, in points",
    "game_drift": "the drift of a skill in one game, in points",
    "season_spread": "the drift of a skill at the start of a season, in points",
    "margin": "the weight of score margins, from 0 to 2",
    "margin_slope": "how steeply margins grow with the difference in skill, from 0.3 to 3",
    "podium": "the weight of top ranks against bottom ranks in a large field, from 0 to 2",
}


def define_model_options[F: Callable[..., Any]](*extra_models: str) -> Callable[[F], F]:
    model_names = click.Choice(["live", "paper", *extra_models])
    tunable_options = (
        define_option(f"--{name.replace('_', '-')}", type=float, help=f"Fix {_DESCRIPTIONS[name]}.")
        for name in TUNABLE_RANGES
    )
    return combine_options(
        config_option,
        define_option("--model", type=model_names, help="[default: live]"),
        *tunable_options,
        define_option(
            "--ridge", type=float, help="The paper model's regularisation weight.  [default: 16]"
        ),
        define_option(
            "--outcome",
            type=click.Choice(["win", "score"]),
            help="The paper model's target: 1 for a win, or the score difference.  [default: win]",
        ),
    )


def parse_fixed_settings(options: dict[str, Any]) -> dict[str, object]:
    settings = {
        name: options[name] for name in Settings.__struct_fields__ if options[name] is not None
    }
    if settings.get("model") == "svr":  # H-SVR uses the paper model's graph.
        require_extra("svr")
        settings["model"] = "paper"
    with report_errors():
        Settings.from_mapping(settings)
    return settings
