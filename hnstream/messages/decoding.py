"""Decode JSON bytes or Python objects into validated messages."""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import msgspec

from hnstream.messages import limits
from hnstream.messages.schema import BadMessage, Game, Message, Operation
from hnstream.messages.team_details import parse_game_leniently
from hnstream.messages.validation import validate_game, validate_operation

type Record = bytes | bytearray | None

_NULL = msgspec.Raw(b"null")
_DETAIL_PATH_PATTERN = re.compile(r"`\$\.teams\[\d+\]\.(stats|roles|bots)\b")


class _Envelope(msgspec.Struct):
    """Its fields are not decoded, because a large value would take many times its size."""

    op: msgspec.Raw = _NULL
    id: msgspec.Raw = _NULL


def _convert_numpy_value(value: Any) -> object:
    if not hasattr(value, "tolist"):
        raise TypeError(f"a message cannot contain a value of type {type(value).__name__}")
    return value.tolist()


_parse_game = msgspec.json.Decoder(Game).decode
_parse_operation = msgspec.json.Decoder(Operation).decode
_encode_json = msgspec.json.Encoder(enc_hook=_convert_numpy_value).encode


def decode_message(record: Record) -> Message:
    """Decode and validate one JSON message. Raises BadMessage."""
    if not record:
        raise BadMessage("malformed", "the record is empty")
    if len(record) > limits.MAX_MESSAGE_BYTES:
        raise BadMessage("limit", f"the message is over {limits.MAX_MESSAGE_BYTES:,} bytes")
    try:
        try:
            game = _decode_game(record)
        except msgspec.ValidationError as game_error:
            return _decode_operation(record, game_error)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise BadMessage("malformed", str(error)) from None
    except RecursionError:
        raise BadMessage("limit", "the message is nested too deeply") from None
    return validate_game(game)


def convert_message(message: object) -> Message:
    """Return a validated copy of a dict or a typed message. Raises BadMessage."""
    try:
        record = _encode_json(message)
        if b"null" in record:  # msgspec also encodes NaN and infinity as null.
            builtins = msgspec.to_builtins(message, enc_hook=_convert_numpy_value)
            json.dumps(_remove_statistics(builtins), allow_nan=False)
    except (TypeError, RecursionError, UnicodeError) as error:
        raise BadMessage("malformed", str(error)) from None
    except ValueError as error:
        raise BadMessage("invalid", str(error)) from None
    except Exception as error:  # From a value's own method. Its message could contain an id.
        raise BadMessage("malformed", f"encoding a value raised {type(error).__name__}") from None
    return decode_message(record)


def decode_each[T](
    decode: Callable[[T], Message], records: Iterable[T]
) -> list[Message | BadMessage]:
    """Apply `decode` to every record. An invalid record yields its BadMessage at its index."""
    messages: list[Message | BadMessage] = []
    for record in records:
        try:
            messages.append(decode(record))
        except BadMessage as error:
            messages.append(error.copy())
    return messages


def ensure_iterable(messages: object) -> Iterable[object]:
    """Return an iterable of `messages` unchanged, and wrap a single message in a list."""
    is_single = isinstance(messages, Mapping | msgspec.Struct | str | bytes)
    return messages if isinstance(messages, Iterable) and not is_single else [messages]


def _decode_game(record: bytes | bytearray) -> Game:
    try:
        return _parse_game(record)
    except msgspec.ValidationError as error:
        if not _DETAIL_PATH_PATTERN.search(str(error)):
            raise
    return parse_game_leniently(record)


def _remove_statistics(message: Any) -> Any:
    """Return the builtin form of a message without `stats`, in which NaN is a missing value."""
    if not isinstance(message, dict) or not isinstance(message.get("teams"), list | tuple):
        return message
    teams = [team | {"stats": None} if type(team) is dict else team for team in message["teams"]]
    return message | {"teams": teams}


def _decode_operation(record: bytes | bytearray, game_error: Exception) -> Operation:
    """Decode a record that is not a valid game. Without an `op`, `game_error` is the reason."""
    try:
        envelope = msgspec.json.decode(record, type=_Envelope)
        operation: Operation | None = None if envelope.op == _NULL else _parse_operation(record)
    except msgspec.ValidationError as error:
        raise BadMessage("invalid", str(error)[:200]) from None
    if operation is None:
        raise BadMessage("invalid", str(game_error), _decode_game_id(envelope.id))
    return validate_operation(operation)


def _decode_game_id(raw_id: msgspec.Raw) -> str | None:
    try:
        return str(msgspec.json.decode(raw_id, type=str | int))[: limits.MAX_ID_LENGTH]
    except msgspec.ValidationError:
        return None
