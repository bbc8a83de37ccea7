import math
import time
from pathlib import Path

import click

from hnstream.cli.options.config_file import config_option
from hnstream.cli.options.pool import data_directory_option
from hnstream.messages.times import format_time
lazy from hnstream.storage.backup import copy_journals
lazy from hnstream.storage.data_directory import lock_data_directory

_directory_argument = click.argument("directory", type=click.Path(file_okay=False, path_type=Path))


@click.command("backup")
@_directory_argument
@data_directory_option
@config_option
def create_backup(directory: Path, data_dir: Path) -> None:
    """Copy every pool's journal to DIRECTORY. The daemon may be running."""
    click.echo(f"Backed up {', '.join(copy_journals(data_dir, directory))} to {directory}.")


@click.command("restore")
@_directory_argument
@data_directory_option
@config_option
def restore_backup(directory: Path, data_dir: Path) -> None:
    """Restore the pools of the backup in DIRECTORY. The data directory must not have them."""
    with lock_data_directory(data_dir):
        backup_times = copy_journals(directory, data_dir, is_restore=True)
    click.echo(f"Restored {', '.join(backup_times)} to {data_dir}.")
    now = format_time(math.ceil(time.time()))
    for pool_name, backup_time in backup_times.items():
        start = format_time(math.floor(backup_time))
        click.echo(f"{pool_name} is missing every message from {start} to {now}.")
    click.echo(
        "The daemon recovers those that Kafka retains, and the erasures, bans, voids and seasons "
        "that Redis holds. Others arrived over HTTP: send them again, and repeat those operations "
        "too if Redis has lost its data."
    )
