from pathlib import Path
from typing import Any

import click

from hnstream.cli.options.config_file import config_option
from hnstream.cli.options.kafka import broker_options, group_option, parse_group
from hnstream.cli.options.pool import data_directory_option
lazy from hnstream.cluster.migration import move_pool_into_group
lazy from hnstream.storage.data_directory import find_journals, lock_data_directory


@click.command("join")
@data_directory_option
@group_option
@broker_options
@config_option
def join_group(data_dir: Path, **options: Any) -> None:
    """Move a stopped daemon's pools into a --group. Run this before starting the group."""
    group = parse_group(options)
    if not find_journals(data_dir):
        raise click.ClickException(f"there is no journal in {data_dir}")
    with lock_data_directory(data_dir):
        for pool_name, journal_path in find_journals(data_dir).items():
            move_pool_into_group(journal_path, group)
            click.echo(f"Moved {pool_name} into the group {group.name}.")
