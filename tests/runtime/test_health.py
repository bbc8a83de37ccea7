"""Which of a pool's errors count as errors of its decoder."""

import pytest

from hnstream.runtime.health import PoolHealth


@pytest.mark.parametrize(
    ("dependency", "message", "expected"),
    [
        ("decoder", "the decoder raised OSError at decoder.py:1", True),
        ("replay", "the decoder raised OSError at decoder.py:1", True),
        ("replay", "the request to the broker timed out", False),
    ],
)
def test_decoder_error_is_recognised_during_a_replay(dependency, message, expected):
    (health := PoolHealth()).report_error(dependency, message)
    assert health.has_decoder_error == expected
