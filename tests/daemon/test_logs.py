"""The log's format."""

import json
import subprocess
import sys

PROGRAM = """
import asyncio, logging, sys
from hnstream.daemon.logs import configure_logging

async def find_player():
    {}[sys.argv[1]]

async def abandon_failed_task():
    asyncio.create_task(find_player())
    await asyncio.sleep(0)

configure_logging()
asyncio.run(abandon_failed_task())
"""


def test_unexpected_error_is_logged_with_its_traceback_and_without_its_message():
    command = [sys.executable, "-c", PROGRAM, "mallory"]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "in find_player" in json.loads(log)["error"]
    assert json.loads(log)["error"].endswith("KeyError")
    assert "mallory" not in log
