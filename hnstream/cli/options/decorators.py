"""Building blocks for option decorators."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


def define_option[F: Callable[..., Any]](flag: str, **attributes: Any) -> Callable[[F], F]:
    """Return an option that can also be set by an HNSTREAM_* environment variable."""
    variable = "HNSTREAM_" + flag.partition("/")[0].removeprefix("--").replace("-", "_").upper()
    return click.option(flag, envvar=variable, **attributes)


def combine_options[F: Callable[..., Any]](*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    def apply_decorators(function: Any) -> Any:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply_decorators
