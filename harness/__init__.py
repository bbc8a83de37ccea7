"""Servers, daemon processes, clients and game data for tests, benchmarks and `make stack`.

This package imports neither `tests` nor `benchmarks`. The `*_server` modules need only the standard
library at import time, because `make stack` runs without the development dependencies.
"""
