"""Decode records in a studio's own format with the function given as `--decoder`."""

import importlib
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
lazy from gzip import BadGzipFile

from hnstream.messages.decoding import convert_message, decode_each, decode_message, ensure_iterable
from hnstream.messages.schema import BadMessage, Message

CustomDecoder = Callable[[bytes], object]
"""Returns None, one message or an iterable of messages: dicts, typed messages or JSON text."""


class RetryableError(Exception):
    """A decoder raises this, or OSError, to have the daemon retry the Kafka record later."""


def load_decoder(reference: str) -> CustomDecoder:
    """Import `module:function`, also searching the working directory. Raises ValueError."""
    module_name, _, function_name = reference.partition(":")
    if not (module_name and function_name):
        raise ValueError(f"{reference!r} is not MODULE:FUNCTION")
    sys.path.append(str(Path.cwd()))
    try:
        module = importlib.import_module(module_name.removesuffix(".py"))
        decoder: CustomDecoder = getattr(module, function_name)
    except Exception as error:
        raise ValueError(f"cannot load {reference}: {type(error).__name__}: {error}") from None
    if not callable(decoder):
        raise ValueError(f"{reference} is not a function")
    return decoder


def apply_decoder(
    decoder: CustomDecoder, record: bytes | None, *, can_retry: bool = False
) -> list[Message | BadMessage]:
    """Return the messages in `record`, with a BadMessage for each invalid one.

    A tombstone (`record` is None) has no messages. With `can_retry`, a transient error raises
    RetryableError instead of rejecting the record.
    """
    try:
        output = None if record is None else decoder(record)
        messages = [] if output is None else list(ensure_iterable(output))
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        # Report the location and not the exception's message, which could contain a player id.
        frame = traceback.extract_tb(error.__traceback__)[:2][-1]
        location = f"{Path(frame.filename).name}:{frame.lineno}"
        reason = f"the decoder raised {type(error).__name__} at {location}"
        # BadGzipFile is an OSError, but it describes the record and would recur for ever.
        is_transient = isinstance(error, RetryableError | OSError)
        if can_retry and is_transient and not isinstance(error, BadGzipFile):
            raise RetryableError(reason) from None
        return [BadMessage("decoder", reason)]
    return decode_each(_decode_output, messages)


def _decode_output(message: object) -> Message:
    if isinstance(message, str):
        message = message.encode(errors="surrogatepass")
    return decode_message(message) if isinstance(message, bytes) else convert_message(message)
