"""The `hnstream` command. Heavy imports are lazy, so each command loads only what it uses."""

import atexit
import gc
import io
import os
import sys

import click

from hnstream.cli.commands import COMMANDS
from hnstream.errors import FatalError


class _CommandGroup(click.Group):
    def invoke(self, context: click.Context) -> object:
        try:
            return super().invoke(context)
        except FatalError as error:
            raise click.ClickException(str(error)) from None


@click.group(
    cls=_CommandGroup, commands=COMMANDS, context_settings={"help_option_names": ["-h", "--help"]}
)
@click.version_option(package_name="hnstream")
def main() -> None:
    """Whole-history skill ratings for multiplayer games. To see it work, run `hnstream demo`."""
    # Batches create many short-lived objects and no cycles, and a full collection visits every id.
    gc.set_threshold(100_000, 50, 1_000)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # The other cores are for ingestion.
    atexit.register(gc.freeze)  # A final collection of Numba's objects would take half a second.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
