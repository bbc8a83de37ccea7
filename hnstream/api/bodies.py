"""Read and decompress request bodies, within a limit on the memory that they hold together."""

import asyncio
import zlib
from collections.abc import AsyncIterator, Callable
from compression import zstd
from contextlib import asynccontextmanager, suppress
from typing import Any

from aiohttp import web

from hnstream.api.errors import ApiError

SMALL_BODY_BYTES = 2**16
"""A body up to this size never waits for memory, and is parsed on the event loop."""

_MAX_SHARED_BYTES = 32 * 2**20
_CHUNK_BYTES = 2**18
_READ_TIMEOUT_SECONDS = 30.0
_MAX_ZSTD_WINDOW_BITS = 23  # RFC 9659 sets this limit for HTTP.


class BodyReader:
    """The oldest body in memory may always grow, and the others share `_MAX_SHARED_BYTES`.

    Past that they stop reading their sockets until one is released, so none is refused.
    """

    def __init__(self) -> None:
        self._bodies: dict[int, bytearray] = {}
        self._has_released = asyncio.Event()

    @asynccontextmanager
    async def read_body(self, request: web.Request, max_bytes: int) -> AsyncIterator[bytearray]:
        """Yield the decompressed body, which is emptied on exit. Raises ApiError."""
        body, size_error = bytearray(), f"the body is over {max_bytes:,} bytes"
        if (request.content_length or 0) > max_bytes:
            raise ApiError(413, size_error)
        try:
            async for chunk in _iterate_content(request):
                if len(body) + len(chunk) > max_bytes or request.content.total_bytes > max_bytes:
                    raise ApiError(413, size_error)
                body += chunk
                if len(body) > SMALL_BODY_BYTES:
                    await self._wait_for_memory(body)
            yield body
        finally:
            # A traceback may still refer to the body. A cancelled request's worker may be using it.
            with suppress(BufferError):
                body.clear()
            if self._bodies.pop(id(body), None) is not None:
                self._has_released.set()

    async def _wait_for_memory(self, body: bytearray) -> None:
        self._bodies[id(body)] = body
        while True:
            oldest, *others = self._bodies.values()
            if body is oldest or sum(map(len, others)) <= _MAX_SHARED_BYTES:
                return
            self._has_released.clear()
            await self._has_released.wait()


BODY_READER = web.AppKey("body_reader", BodyReader)


def _create_zlib_decompressor(data: bytes) -> Any:
    """Accept a gzip or zlib header, or none, which some clients send as `deflate`."""
    has_header = data[0] == 0x1F or data[0] & 0x0F == zlib.DEFLATED
    return zlib.decompressobj(32 + zlib.MAX_WBITS if has_header else -zlib.MAX_WBITS)


def _create_zstd_decompressor(_: bytes) -> Any:
    options = {zstd.DecompressionParameter.window_log_max: _MAX_ZSTD_WINDOW_BITS}
    return zstd.ZstdDecompressor(options=options)  # type: ignore[arg-type]


_DECOMPRESSOR_FACTORIES = {
    "gzip": _create_zlib_decompressor,
    "deflate": _create_zlib_decompressor,
    "zstd": _create_zstd_decompressor,
}


def _iterate_content(request: web.Request) -> AsyncIterator[bytes]:
    encoding = request.headers.get("Content-Encoding", "").lower()
    if encoding in ("br", "compress"):
        raise ApiError(415, f"`Content-Encoding` must be {', '.join(_DECOMPRESSOR_FACTORIES)}")
    if encoding not in _DECOMPRESSOR_FACTORIES:  # Some clients send their charset in this header.
        return _receive_chunks(request)
    return _decompress_chunks(_receive_chunks(request), _DECOMPRESSOR_FACTORIES[encoding])


async def _receive_chunks(request: web.Request) -> AsyncIterator[bytes]:
    while not request.content.at_eof():
        try:
            async with asyncio.timeout(_READ_TIMEOUT_SECONDS):
                chunk = await request.content.readany()
        except TimeoutError:
            raise ApiError(408, f"no data arrived for {_READ_TIMEOUT_SECONDS:g} seconds") from None
        except web.RequestPayloadError, ConnectionError:
            raise ApiError(400, "the body is incomplete, or its chunks are malformed") from None
        yield chunk


async def _decompress_chunks(
    chunks: AsyncIterator[bytes], create_decompressor: Callable[[bytes], Any]
) -> AsyncIterator[bytes]:
    """Yield to the event loop after each `_CHUNK_BYTES`, whatever the compression ratio."""
    decompressor = None
    async for data in chunks:
        has_output = False
        while data or has_output:
            if decompressor is None or decompressor.eof:  # Several streams may be concatenated.
                decompressor = create_decompressor(data)
            try:
                output = decompressor.decompress(data, _CHUNK_BYTES)
            except (zlib.error, zstd.ZstdError) as error:
                raise ApiError(400, f"the body cannot be decompressed: {error}") from None
            has_output = len(output) == _CHUNK_BYTES and not decompressor.eof
            unconsumed = getattr(decompressor, "unconsumed_tail", b"")
            data = decompressor.unused_data if decompressor.eof else unconsumed
            yield output
            await asyncio.sleep(0)
    if decompressor and not decompressor.eof:
        raise ApiError(400, "the body cannot be decompressed: it is truncated")
