"""The `--config` option: a TOML file that sets the defaults of other options."""

import tomllib
from pathlib import Path
from typing import Any

import click

from hnstream.cli.options.decorators import EXISTING_FILE, define_option
from hnstream.cli.output import report_errors

_TABLE_OPTIONS = "tier", "mode_weight"
"""The options that take NAME=VALUE, which a file may also give as a table."""


def _load_defaults(context: click.Context, _: click.Parameter, path: Path | None) -> None:
    """One file serves every command, so it may have any option of `serve`."""
    if path is None:
        return
    with report_errors(f"cannot read {path}: "):
        document = tomllib.loads(path.read_text("utf-8-sig"))
    root_command: Any = context.find_root().command
    parameters = {parameter.name: parameter for parameter in root_command.commands["serve"].params}
    context.default_map = {}
    for key, value in document.items():
        name = key.replace("-", "_")
        if name in _TABLE_OPTIONS and isinstance(value, dict):
            value = [f"{label}={number}" for label, number in value.items()]
        if name not in parameters or isinstance(value, dict):
            raise click.ClickException(f"{path}: `{key}` is not an option of `hnstream serve`")
        is_list, is_repeatable = isinstance(value, list), parameters[name].multiple
        if is_list and not is_repeatable:
            raise click.ClickException(f"{path}: `{key}` takes one value, not a list")
        texts = list(map(str, value if is_list else [value]))
        context.default_map[name] = texts if is_repeatable else texts[0]


config_option = define_option(
    "--config",
    type=EXISTING_FILE,
    is_eager=True,
    expose_value=False,
    callback=_load_defaults,
    help="A TOML file whose keys are the options of `serve`.",
)
