import json
import math
from typing import Any

import click

from hnstream.cli.input_file import InputFile, pass_input_file
from hnstream.cli.options.model import define_model_options, parse_fixed_settings
from hnstream.rating.options import PoolOptions
lazy from hnstream.cli.offline import ingest_file
lazy from hnstream.model.tuning import fit_settings

_ROUND_COUNT = 10


@click.command("tune")
@pass_input_file
@define_model_options()
def tune_settings(input_file: InputFile, **options: Any) -> None:
    """Print the settings that best fit FILE, as TOML for --config.

    A pool fits its own settings, so this is needed only in order to fix them.
    """
    pool = ingest_file(input_file, PoolOptions(parse_fixed_settings(options))).pool
    settings, fixed_names = pool.settings, pool.fixed_setting_names
    if settings.is_tunable:
        snapshot = pool.create_history_snapshot()
        settings = fit_settings(
            snapshot, settings, fixed_names, _ROUND_COUNT, max_rating_shift=math.inf
        )
    for name, value in settings.to_dict().items():
        click.echo(f"{name} = {json.dumps(value)}")
    input_file.raise_if_rejected()
