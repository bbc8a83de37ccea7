"""Reads a process's resident memory from Linux's `/proc`."""

import re
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace


def read_peak_memory(process_id):
    """Return the highest resident size so far of a running process, in bytes."""
    [kibibytes] = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{process_id}/status").read_text())
    return 1024 * int(kibibytes)


@contextmanager
def measure_memory_growth(process_id):
    """Yield an object whose `peak_bytes` is set on exit, relative to the size on entry."""
    Path(f"/proc/{process_id}/clear_refs").write_text("5")  # This resets the peak.
    initial_bytes, growth = read_peak_memory(process_id), SimpleNamespace()
    yield growth
    growth.peak_bytes = read_peak_memory(process_id) - initial_bytes
