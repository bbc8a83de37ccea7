"""The files that hold compiled kernels. A failure to read or write one only costs a compilation.

A kernel's machine code includes its callees and the constants that it reads. So its file is named
after the source of every module that its own module imports, directly or not.
"""

import functools
import hashlib
import os
import re
import secrets
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_PACKAGE_DIRECTORY = Path(__file__).parent
# `ast` would add tens of milliseconds to every start. A test compares this with a real parser.
_IMPORT_STATEMENT = re.compile(
    r"^ *(?:lazy )?(?:from|import) (hnstream[\w.]*)(?: import (\([^)]*|.*))?", re.MULTILINE
)

_fallback_directories: list[Path] = []


def add_fallback_directory(directory: Path) -> None:
    """Cache kernels in `directory` if none of the usual directories is writable."""
    _fallback_directories.append(directory)


class KernelFiles:
    """One kernel's files. A `variant` names the argument types and the CPU."""

    def __init__(self, module_name: str, function_name: str, toolchain_version: str) -> None:
        """Read the sources now, because an upgrade may replace them before the first call."""
        self._prefix = f"{module_name}.{function_name}"
        self._version = _compute_digest(toolchain_version + _hash_sources(module_name))

    def read_variant(self, variant: str) -> Iterator[bytes]:
        """Yield the contents of each readable file for `variant`."""
        for directory in _list_directories():
            with suppress(OSError), (directory / self._format_name(variant)).open("rb") as file:
                # The file is executable code, and a data directory may belong to another user.
                is_trusted = directory not in _fallback_directories
                if is_trusted or os.fstat(file.fileno()).st_uid == os.geteuid():
                    yield file.read()

    def write_variant(self, variant: str, contents: bytes) -> None:
        """Write to the first writable directory, and delete its files from other sources."""
        for directory in _list_directories():
            with suppress(OSError):
                _write_atomically(directory / self._format_name(variant), contents)
                for path in directory.glob(f"{self._prefix}-*.nbc"):
                    if self._version not in path.name:
                        path.unlink(missing_ok=True)
                return

    def _format_name(self, variant: str) -> str:
        return f"{self._prefix}-{self._version}-{_compute_digest(variant)}.nbc"


def find_imported_modules(module_name: str) -> set[str]:
    """Return `module_name`, and every module of this package that it imports, directly or not."""
    found, pending = set[str](), {module_name}
    while pending:
        found.add(name := pending.pop())
        pending |= _find_direct_imports(name) - found
    return found


@functools.cache
def _find_direct_imports(module_name: str) -> set[str]:
    imported = set()
    for parent, names in _IMPORT_STATEMENT.findall(_read_source(module_name) or ""):
        for name in re.findall(r"(\w+)(?: as \w+)?", names) or [""]:
            is_submodule = name and _read_source(f"{parent}.{name}") is not None
            imported.add(f"{parent}.{name}" if is_submodule else parent)
    return imported


@functools.cache
def _read_source(module_name: str) -> str | None:
    path = _PACKAGE_DIRECTORY.parent.joinpath(*module_name.split("."))
    for source_path in path.with_suffix(".py"), path / "__init__.py":
        with suppress(FileNotFoundError, NotADirectoryError):
            return source_path.read_text(encoding="utf-8")
    return None


@functools.cache
def _hash_sources(module_name: str) -> str:
    # A module with no source file gets a random hash, which no cached file matches.
    names = sorted(find_imported_modules(module_name))
    return _compute_digest("\0".join(_read_source(name) or secrets.token_hex() for name in names))


def _compute_digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:20]


def _list_directories() -> list[Path]:
    if configured := os.environ.get("NUMBA_CACHE_DIR"):
        return [Path(configured), *_fallback_directories]
    directories = [_PACKAGE_DIRECTORY / "__pycache__"]
    with suppress(RuntimeError):  # An arbitrary uid may have no home directory.
        user_cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        directories.append(Path(user_cache, "hnstream"))
    return directories + _fallback_directories


def _write_atomically(path: Path, contents: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_suffix(f".{secrets.token_hex(8)}")
    try:
        temporary_path.write_bytes(contents)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
