"""The soak daemon's custom decoder. A file in its working directory switches on each failure."""

from pathlib import Path

PLAIN_PREFIX, REGISTRY_PREFIX, NEW_FORMAT_PREFIX = b"0", b"1", b"2"
OUTAGE_FILE_NAME, BUG_FILE_NAME = "registry-outage", "decoder-bug"


def decode(record):
    prefix, message = record[:1], record[1:]
    if prefix == REGISTRY_PREFIX and Path(OUTAGE_FILE_NAME).exists():
        raise ConnectionError("the schema registry is down")
    if prefix == NEW_FORMAT_PREFIX and Path(BUG_FILE_NAME).exists():
        raise KeyError("a field of the new format")
    return message
