"""Locates the server executables that `scripts/fetch-servers` downloads."""

import os
import shutil
from pathlib import Path

TOOLS_DIRECTORY = Path(__file__).parents[1] / ".tools"


def find_executable(name):
    """Return the path of `name` in `.tools/bin` or on `PATH`. Raises `RuntimeError` if absent."""
    path = shutil.which(name, path=f"{TOOLS_DIRECTORY / 'bin'}{os.pathsep}{os.environ['PATH']}")
    if not path:
        raise RuntimeError(f"executable {name} not found: run scripts/fetch-servers")
    return path
