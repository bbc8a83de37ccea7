"""The data directory: its lock, and the names of each pool's files."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hnstream.errors import FatalError
from hnstream.storage.file_owner import transfer_root_files
from hnstream.storage.sqlite import list_database_files

ARCHIVE_SUFFIX = ".folded"
SNAPSHOT_SUFFIX = ".snapshot"


@contextmanager
def lock_data_directory(data_directory: Path) -> Iterator[None]:
    """Raises FatalError if another process holds the lock. A process's exit releases its lock."""
    try:
        data_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock_file = (data_directory / "lock").open("w")
    except OSError as error:
        message = f"cannot use the data directory {data_directory}: {error.strerror}"
        raise FatalError(message) from None
    with lock_file:
        try:
            fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            message = f"another daemon is using the data directory {data_directory}"
            raise FatalError(message) from None
        try:
            yield
        finally:
            transfer_root_files(data_directory, _iterate_own_paths(data_directory))


def _iterate_own_paths(data_directory: Path) -> Iterator[Path]:
    yield data_directory / "lock"
    for journal_path in *data_directory.glob("*.journal"), *data_directory.glob("*/*.journal"):
        if journal_path.parent == data_directory or not journal_path.parent.is_symlink():
            yield from [journal_path.parent, *list_pool_files(journal_path)]


def get_journal_path(directory: Path, pool_name: str) -> Path:
    return directory / f"{pool_name}.journal"


def find_journals(directory: Path) -> dict[str, Path]:
    """Return the path of each journal in `directory`, by pool name, in sorted order."""
    return {path.stem: path for path in sorted(directory.glob("*.journal"))}


def list_pool_files(journal_path: Path) -> list[Path]:
    """Return the existing files of a pool, including temporary ones, with the journal first."""
    paths = [
        *list_database_files(journal_path),
        *list_database_files(journal_path.with_suffix(ARCHIVE_SUFFIX)),
        *map(journal_path.with_suffix, [SNAPSHOT_SUFFIX, ".partial", ".new"]),
    ]
    return [path for path in paths if path.exists()]


def delete_pool_files(journal_path: Path) -> bool:
    """Return whether there were any. The journal goes last, so a crash leaves no orphaned file."""
    paths = list_pool_files(journal_path)
    try:
        for path in reversed(paths):
            path.unlink(missing_ok=True)
    except OSError as error:
        raise FatalError(f"cannot delete {error.filename}: {error.strerror}") from None
    return bool(paths)
