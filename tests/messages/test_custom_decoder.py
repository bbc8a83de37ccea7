import gzip
import json
import sys
from types import SimpleNamespace

import pytest

from harness.games import make_game
from hnstream import BadMessage, RetryableError
from hnstream.messages.custom_decoder import apply_decoder, load_decoder

GAME = make_game("a", "b", id="g")


def yield_game_then_raise(_):
    yield GAME
    raise ValueError("secret-player")


@pytest.mark.parametrize(
    ("output", "message_count"),
    [
        (None, 0),
        ([], 0),
        (GAME, 1),
        (json.dumps(GAME), 1),
        (iter([GAME, json.dumps(GAME).encode()]), 2),
    ],
)
def test_decoder_may_return_any_number_of_messages(output, message_count):
    messages = apply_decoder(lambda _: output, b"")
    assert [message.id for message in messages] == ["g"] * message_count


@pytest.mark.parametrize("decoder", [yield_game_then_raise, sys.exit, json.loads])
def test_exception_rejects_the_whole_record_without_quoting_it(decoder):
    [error] = apply_decoder(decoder, b"secret-player")
    assert error.kind == "decoder"
    assert "secret" not in error.reason


def test_value_that_raises_while_it_is_encoded_rejects_only_its_message():
    broken_array = SimpleNamespace(tolist=lambda: {}["secret-player"])
    error, game = apply_decoder(lambda _: [{**GAME, "weight": broken_array}, GAME], b"")
    assert (error.reason, game.id) == ("encoding a value raised KeyError", "g")


@pytest.mark.parametrize("error_type", [RetryableError, ConnectionError, TimeoutError, OSError])
def test_transient_error_is_raised_only_if_the_caller_can_retry(error_type):
    def decode(_):
        yield GAME
        raise error_type("secret-player")

    with pytest.raises(RetryableError, match=rf"^the decoder raised {error_type.__name__} at \S+$"):
        apply_decoder(decode, b"", can_retry=True)
    assert [error.kind for error in apply_decoder(decode, b"")] == ["decoder"]


def test_corrupt_gzip_record_is_not_retried():
    [error] = apply_decoder(gzip.decompress, b"not gzip", can_retry=True)
    assert "BadGzipFile" in error.reason


def test_invalid_message_does_not_reject_the_others_in_its_record():
    messages = apply_decoder(lambda _: [7, GAME, object()], b"")
    assert [isinstance(message, BadMessage) for message in messages] == [True, False, True]


@pytest.mark.parametrize(
    ("reference", "error_pattern"),
    [
        ("json", "MODULE:FUNCTION"),
        ("nowhere:f", "No module"),
        ("json:f", "no attribute"),
        ("os:sep", "not a function"),
    ],
)
def test_load_error_names_the_cause(reference, error_pattern):
    with pytest.raises(ValueError, match=error_pattern):
        load_decoder(reference)
