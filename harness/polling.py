"""Polling for a condition in another process."""

import time

POLL_INTERVAL_SECONDS = 0.05


def wait_until(condition, description, timeout=90):
    """Call `condition` until it returns a truthy value, and return that value.

    An `OSError`, such as a refused connection, is treated as a falsy result. Raises `TimeoutError`
    with `description` after `timeout` seconds.
    """
    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline:
        try:
            if result := condition():
                return result
        except OSError:
            pass
        time.sleep(POLL_INTERVAL_SECONDS)
    raise TimeoutError(f"timed out after {timeout} s waiting for {description}")
