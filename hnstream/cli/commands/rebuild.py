from contextlib import closing
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from hnstream.cli.options.pool import data_directory_option, parse_pool_options, pool_options
from hnstream.model.settings import Settings
lazy from hnstream.storage.data_directory import find_journals, lock_data_directory
lazy from hnstream.storage.journal import Journal
lazy from hnstream.storage.journal_format import MetadataKey
lazy from hnstream.storage.pool_store import PoolStore


@click.command("rebuild")
@click.argument("pools", nargs=-1)
@data_directory_option
@pool_options
def rebuild_pools(pools: tuple[str, ...], data_dir: Path, **options: Any) -> None:
    """Recompute POOLS, or all pools, from their journals. Stop the daemon first.

    This applies pending voids and corrections of compacted games. Without --config, an omitted
    option has the value that the pool last ran with.
    """
    journal_paths = find_journals(data_dir)
    if not journal_paths and any(data_dir.glob("group-*")):
        raise click.ClickException(
            f"{data_dir} has only a group's replicas of journals. To rebuild a pool, stop its "
            "daemon, delete the pool's files in the group's directory, and start it again"
        )
    if missing := sorted(set(pools) - journal_paths.keys()):
        raise click.ClickException(f"{data_dir} has no journal for {missing[0]}")
    if not journal_paths:
        raise click.ClickException(f"{data_dir} has no journal for any pool")
    with lock_data_directory(data_dir):
        # Validate every pool's options before rebuilding any pool.
        options_by_pool = {
            name: parse_pool_options(_add_stored_options(options, journal_paths[name]))
            for name in pools or journal_paths
        }
        for name, parsed_options in options_by_pool.items():
            with closing(PoolStore(Journal(journal_paths[name]), parsed_options)) as store:
                game_count = store.rebuild_pool().ledger.active_game_count
            summary = ", ".join(f"{key} {value}" for key, value in parsed_options.to_dict().items())
            click.echo(f"Rebuilt {name}, with {game_count:,} games, under {summary}.")


def _add_stored_options(options: dict[str, Any], journal_path: Path) -> dict[str, Any]:
    context = click.get_current_context()
    if context.default_map is not None:  # A config file is complete, so it can unfix a setting.
        return options
    with closing(Journal(journal_path)) as journal:
        stored = journal.read_metadata(MetadataKey.POOL_OPTIONS) or {}
    if options["model"] not in (None, stored.get("model", "live")):  # They are another model's.
        stored = {name: stored[name] for name in stored.keys() - Settings.__struct_fields__}
    return options | {
        name: value
        for name, value in stored.items()
        if context.get_parameter_source(name) is ParameterSource.DEFAULT
    }
