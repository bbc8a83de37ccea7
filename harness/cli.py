"""Runs the `hnstream` command in a subprocess."""

import subprocess
import sys


def run_hnstream(*arguments, exit_code=0, **run_options):
    """Assert that the command exits with `exit_code` and no traceback, and return the result.

    `run_options`, such as `input` and `cwd`, are passed to `subprocess.run`.
    """
    command = [sys.executable, "-m", "hnstream", *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=150, **run_options)
    assert result.returncode == exit_code, f"exit code {result.returncode}:\n{result.stderr}"
    assert "Traceback" not in result.stderr, result.stderr
    return result
