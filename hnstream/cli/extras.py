"""Check that an optional dependency is installed."""

from importlib.util import find_spec

import click

_PACKAGES = {"peers": ("openskill", "trueskill"), "plot": ("matplotlib",), "svr": ("sklearn",)}


def require_extra(extra: str) -> None:
    if missing := [package for package in _PACKAGES[extra] if not find_spec(package)]:
        raise click.ClickException(
            f'this needs {", ".join(missing)}: in the clone, run pip install ".[{extra}]"'
        )
