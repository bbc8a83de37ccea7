"""Locations of the repository, stored fixtures and external data sets."""

from pathlib import Path

import pytest

REPOSITORY_ROOT = Path(__file__).parents[2]
FORMAT_1_DIRECTORY = REPOSITORY_ROOT / "tests" / "integration" / "stored" / "format-1"
"""The files and records that release 0.1.0 stored. Its README.md describes them."""
MINIMAL_JOURNAL_DIRECTORY = FORMAT_1_DIRECTORY / "minimal"
"""Contains a small `games.journal` with no compacted games."""
EXTERNAL_DATA_DIRECTORY = REPOSITORY_ROOT.parent / "shared" / "data"


def require_external_data(name):
    """Return the path of the data set `name`, or skip the test if it does not exist."""
    path = EXTERNAL_DATA_DIRECTORY / name
    if not path.exists():
        pytest.skip(f"external data set {name} is not in ../shared/data")
    return path
