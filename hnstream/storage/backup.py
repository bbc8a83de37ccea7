"""Copy journals between directories, for both `hnstream backup` and `hnstream restore`."""

import os
import sqlite3
import tempfile
import time
from contextlib import closing
from pathlib import Path

from hnstream.errors import FatalError
from hnstream.storage.data_directory import find_journals
from hnstream.storage.journal_format import (
    MetadataKey,
    check_format_version,
    read_metadata_row,
    write_metadata_row,
)
from hnstream.storage.sqlite import list_database_files, verify_checksums


def copy_journals(
    source_directory: Path, target_directory: Path, *, is_restore: bool = False
) -> dict[str, float]:
    """Copy each journal as of one commit, even while a daemon writes to it.

    Returns the time of each backup, by pool name. Nothing is overwritten, and no copy gets its
    final name until all are verified. Raises FatalError.
    """
    if not (journals := find_journals(source_directory)):
        raise FatalError(f"there is no journal in {source_directory}")
    file_names = [path.name for path in journals.values()]
    for name in file_names:
        if (existing := target_directory / name).exists():
            raise FatalError(f"{existing} already exists: choose another directory, or move it")
    try:
        target_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target_directory, prefix=".copying-") as staging:
            backup_times = {
                pool_name: _copy_journal(path, Path(staging, path.name), is_restore)
                for pool_name, path in journals.items()
            }
            for name in file_names:
                for stale_path in list_database_files(target_directory / name):
                    stale_path.unlink(missing_ok=True)
                Path(staging, name).rename(target_directory / name)
        _sync_to_disk(target_directory)
    except OSError as error:
        raise FatalError(f"cannot write to {target_directory}: {error.strerror}") from None
    return backup_times


def _copy_journal(source_path: Path, target_path: Path, is_restore: bool) -> float:
    try:
        read_only_uri = f"{source_path.resolve().as_uri()}?mode=ro"
        with closing(sqlite3.connect(read_only_uri, uri=True)) as source:
            check_format_version(source, source_path)
            if _is_incomplete_replica(source):
                raise FatalError(f"{source_path} is still being read from Kafka; try again shortly")
            source.execute("PRAGMA secure_delete = ON")  # Otherwise ids remain in free pages.
            source.execute("PRAGMA temp_store = MEMORY")
            backup_time = _read_backup_time(source, source_path) if is_restore else time.time()
            source.execute("VACUUM INTO ?", [str(target_path)])
        with closing(sqlite3.connect(target_path)) as target, target:
            [integrity] = target.execute("PRAGMA integrity_check(1)").fetchone()
            verify_checksums(target)
            write_metadata_row(target, MetadataKey.IS_FROM_BACKUP, True)
            write_metadata_row(target, MetadataKey.BACKUP_TIME, backup_time)
    except sqlite3.Error as error:
        raise FatalError(f"cannot copy {source_path}: {error}") from None
    if integrity != "ok":
        raise FatalError(f"{source_path} is damaged: {integrity}")
    _sync_to_disk(target_path)
    return backup_time


def _read_backup_time(connection: sqlite3.Connection, path: Path) -> float:
    """A backup by version 0.1.0 has only the file's modification time."""
    return read_metadata_row(connection, MetadataKey.BACKUP_TIME) or path.stat().st_mtime


def _is_incomplete_replica(connection: sqlite3.Connection) -> bool:
    """A group's replica has a `positions` table, which is empty until it has read the changelog."""
    is_replica = connection.execute(
        "SELECT 1 FROM sqlite_schema WHERE name = 'positions'"
    ).fetchone()
    return bool(is_replica) and not connection.execute("SELECT 1 FROM positions").fetchall()


def _sync_to_disk(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
