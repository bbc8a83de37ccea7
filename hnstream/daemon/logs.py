"""Log one JSON object per line, or plain text on a terminal. No log line names a player."""

import json
import logging
import sys
import traceback
from contextvars import ContextVar

from hnstream.errors import FatalError
from hnstream.messages.times import format_time

current_pool_name = ContextVar[str | None]("current_pool_name", default=None)
"""Set for each pool's tasks, so that their log lines name the pool."""


class _LogFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        message, error = record.getMessage(), record.exc_info and record.exc_info[1]
        if record.name == "asyncio":  # Its further lines quote exceptions and arguments.
            message = message.partition("\n")[0]
        all_fields = {
            "time": format_time(round(record.created, 3)),
            "level": record.levelname.lower(),
            "pool": getattr(record, "pool", None) or current_pool_name.get(),
            "message": message,
            "error": error and _format_error(error),
        }
        fields = {name: str(value) for name, value in all_fields.items() if value}
        if sys.stderr.isatty():
            return "  ".join(fields.values())
        return json.dumps(fields, ensure_ascii=False)


def _format_error(error: BaseException) -> str:
    """Return the traceback. An unexpected error's message is omitted, as it may quote an id."""
    if isinstance(error, BaseExceptionGroup):
        return "\n".join(map(_format_error, error.exceptions))
    frames = "".join(traceback.format_tb(error.__traceback__))
    detail = f": {error}" if isinstance(error, FatalError | OSError) else ""
    return f"Traceback (most recent call last):\n{frames}{type(error).__name__}{detail}"


def configure_logging() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_LogFormatter())
    logging.basicConfig(level=logging.INFO, handlers=[handler])
