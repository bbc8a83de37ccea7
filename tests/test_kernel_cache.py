"""Compiled kernels are never stale, and need no writable directory."""

import os
import shutil
import subprocess
import sys

import grimp
import pytest

from hnstream.kernel_cache import find_imported_modules
from tests.support.paths import REPOSITORY_ROOT

SOURCES = {
    "__init__.py": "",
    "constants.py": "FACTOR = 2\n",
    "callee.py": """
from hnstream import constants
from hnstream.jit import inline_kernel

@inline_kernel
def scale(value):
    return constants.FACTOR * value
""",
    "caller.py": """
from hnstream.callee import scale
from hnstream.jit import kernel

@kernel
def compute(value):
    return scale(value) + 1
""",
}
SCRIPT = """
import pathlib, sys
from numba.core import event
from hnstream import caller, kernel_cache
for directory in sys.argv[1:]:
    kernel_cache.add_fallback_directory(pathlib.Path(directory))
with event.install_recorder("numba:compile") as recorder:
    print(caller.compute(10), "compiled" if recorder.buffer else "cached")
"""


@pytest.fixture
def package(tmp_path):
    """A package with the real cache, and a kernel whose callee and constant are in other files."""
    (directory := tmp_path / "hnstream").mkdir()
    for name in "jit.py", "kernel_cache.py":
        shutil.copy(REPOSITORY_ROOT / "hnstream" / name, directory)
    for name, source in SOURCES.items():
        (directory / name).write_text(source)
    return directory


def run_kernel(package, *fallback_directories):
    """The user's cache directory is below a regular file, so that even root cannot create it."""
    environment = os.environ | {"NUMBA_CACHE_DIR": "", "XDG_CACHE_HOME": str(package / "jit.py")}
    command = [sys.executable, "-B", "-c", SCRIPT, *fallback_directories]
    return subprocess.check_output(command, cwd=package.parent, env=environment, text=True).strip()


def test_change_to_indirect_import_or_damaged_file_causes_compilation(package):
    assert run_kernel(package) == "21 compiled"
    (package / "constants.py").write_text("FACTOR = 3\n")
    assert run_kernel(package) == "31 compiled"
    [cache_path] = (package / "__pycache__").iterdir()
    cache_path.write_bytes(cache_path.read_bytes()[:-100])
    assert run_kernel(package) == "31 compiled"
    (package / "unrelated.py").write_text("")
    assert run_kernel(package) == "31 cached"


def test_kernel_runs_with_no_writable_directory_and_uses_a_fallback(package, tmp_path):
    (package / "__pycache__").touch()
    assert run_kernel(package) == "21 compiled"
    assert run_kernel(package, tmp_path / "fallback") == "21 compiled"
    assert run_kernel(package, tmp_path / "fallback") == "21 cached"
    if os.geteuid() == 0:
        os.chown(*(tmp_path / "fallback").iterdir(), 61_234, 61_234)
        assert run_kernel(package, tmp_path / "fallback") == "21 compiled"


def test_cache_key_covers_every_import():
    graph = grimp.build_graph("hnstream", cache_dir=None)
    assert "hnstream.matchmaking.formulas" in find_imported_modules("hnstream.model.online")
    for module_name in graph.modules:
        assert graph.find_upstream_modules(module_name) <= find_imported_modules(module_name)
