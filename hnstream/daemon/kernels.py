"""The kernels that a daemon uses. An image's build calls this too, to fill the cache."""

from hnstream.messages.framing import FramedBody
from hnstream.rating.warm_up import warm_up


def load_kernels() -> None:
    """Load each from the cache, or compile it. This blocks."""
    warm_up()
    FramedBody(bytearray(b"[]"))
