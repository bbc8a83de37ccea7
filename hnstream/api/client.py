"""The HTTP client that commands use to reach a running daemon."""

import re
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any, Self
from urllib.parse import urlsplit

import aiohttp
import msgspec

from hnstream.errors import FatalError

_MAX_BODY_BYTES = 4 * 2**20


class DaemonClient:
    """An async context manager for one pool. Its methods raise FatalError."""

    def __init__(self, url: str, pool_name: str, token: str | None) -> None:
        """`url` is the daemon's or, overriding `pool_name`, that of one pool."""
        url = url if "://" in url else f"http://{url}"
        base_url, _, pool_path = url.rstrip("/").partition("/v1/pools/")
        self.pool_name = pool_path.partition("/")[0] or pool_name
        self._pool_url = f"{base_url}/v1/pools/{self.pool_name}"
        self.redacted_url = re.sub(r"//[^/]*@", "//", self._pool_url, count=1)
        """The pool's URL without any credentials."""
        self._session = aiohttp.ClientSession(
            timeout=aiohttp.ClientTimeout(sock_connect=10),
            headers={"Authorization": f"Bearer {token}"} if token else None,
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def send_records(self, records: Sequence[bytes]) -> dict[str, Any]:
        """Post JSON messages, in several requests if they are large. Return the merged response."""
        if len(records) <= 1 or sum(map(len, records)) <= _MAX_BODY_BYTES:
            return await self.request_json("POST", "/games", data=b"[" + b",".join(records) + b"]")
        middle = len(records) // 2
        merged = await self.send_records(records[:middle])
        second = await self.send_records(records[middle:])
        for reject in second["rejected"]:
            reject["index"] += middle
        for field, value in second.items():
            merged[field] = merged[field] + value if field in merged else value
        return merged

    async def request_json(self, method: str, path: str, **options: Any) -> dict[str, Any]:
        """`path` is relative to the pool's URL, and `options` are passed to aiohttp."""
        async with self._open_response(method, path, **options) as response:
            return msgspec.json.decode(await response.read(), type=dict)

    async def stream_lines(self, path: str, **options: Any) -> AsyncIterator[bytes]:
        """Yield a JSON Lines response in chunks that each end at a line boundary."""
        async with self._open_response("GET", path, **options) as response:
            remainder = b""
            async for chunk in response.content.iter_any():
                lines, newline, remainder = (remainder + chunk).rpartition(b"\n")
                yield lines + newline

    @asynccontextmanager
    async def _open_response(
        self, method: str, path: str, **options: Any
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        try:
            async with self._session.request(method, self._pool_url + path, **options) as response:
                if response.status not in (200, 422):
                    message = msgspec.json.decode(await response.read(), type=dict).get("error")
                    raise FatalError(f"the daemon returned {response.status}: {message}")
                yield response
        except (aiohttp.ClientError, TimeoutError, msgspec.DecodeError) as error:
            address = urlsplit(self.redacted_url).netloc
            raise FatalError(f"no hnstream daemon responds at {address}: {error}") from None
