"""In a group, proxy each request for a pool to the daemon that owns that pool."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress

import aiohttp
from aiohttp import web
from aiohttp.typedefs import Handler
from yarl import URL

from hnstream.api.errors import ApiError
from hnstream.api.shutdown import run_until_shutdown
from hnstream.cluster.ownership import OwnershipManager

_FORWARDED_HEADER = "X-Hnstream-Passed-On"  # Daemons of every version must agree on this name.
_COPIED_HEADERS = "Authorization", "Content-Encoding"
_OWNER_CHECK_SECONDS = 0.5
_READ_TIMEOUT_SECONDS = 60.0


class RequestForwarder:
    def __init__(self, ownership: OwnershipManager) -> None:
        self._ownership = ownership

    async def open_session(self, _: web.Application) -> AsyncIterator[None]:
        """An aiohttp cleanup context."""
        connector, timeout = aiohttp.TCPConnector(limit=0), aiohttp.ClientTimeout(sock_connect=5)
        async with aiohttp.ClientSession(connector=connector, timeout=timeout) as self._session:
            yield

    @web.middleware
    async def route_request(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        pool_name = request.match_info.get("pool")
        if pool_name is None or request.method == "DELETE":  # A pool to delete has no owner.
            return await handler(request)
        if pool_name not in self._ownership.list_group_pools():
            message = f"there is no pool named {pool_name!r}; --topic defines a group's pools"
            raise ApiError(404, message)
        owner_url = self._ownership.find_remote_owner(pool_name)
        if not owner_url:
            return await handler(request)
        if is_forwarded(request):
            raise ApiError(503, f"the pool {pool_name} is moving to a new owner; try again shortly")
        return await self._forward_request(request, pool_name, owner_url)

    async def broadcast_request(self, request: web.Request) -> bool:
        """Send `request` to every other member, and return whether any responds with 200.

        Raises ApiError unless each responds with 200 or 404.
        """

        async def send_to_member(url: str) -> int | None:
            with suppress(aiohttp.ClientError, TimeoutError):
                async with asyncio.timeout(_READ_TIMEOUT_SECONDS):
                    async with await self._send_request(request, url, body=None) as response:
                        return response.status
            return None

        urls = self._ownership.list_other_members()
        statuses = await asyncio.gather(*map(send_to_member, urls))
        for url, status in zip(urls, statuses, strict=True):
            if status not in (200, 404):
                outcome = f"returned {status}" if status else "does not respond"
                raise ApiError(503, f"the group's member {url} {outcome}; try again")
        return 200 in statuses

    async def _forward_request(
        self, request: web.Request, pool_name: str, owner_url: str
    ) -> web.StreamResponse:
        pending = self._send_to_owner(request, pool_name, owner_url)
        if request.method == "GET" and "wait" in request.query:  # A long poll.
            pending = run_until_shutdown(request, pending)
        async with await pending as upstream:
            response = web.StreamResponse(status=upstream.status)
            response.content_type = upstream.content_type
            await response.prepare(request)
            while chunk := await asyncio.wait_for(
                upstream.content.readany(), _READ_TIMEOUT_SECONDS
            ):
                await response.write(chunk)
        return response

    async def _send_to_owner(
        self, request: web.Request, pool_name: str, owner_url: str
    ) -> aiohttp.ClientResponse:
        body = request.content if request.body_exists else None
        pending = asyncio.ensure_future(self._send_request(request, owner_url, body))
        try:
            # A valid response can take minutes, so only a change of owner ends the wait.
            while True:
                await asyncio.wait([pending], timeout=_OWNER_CHECK_SECONDS)
                if pending.done():
                    return pending.result()
                if self._ownership.find_remote_owner(pool_name) != owner_url:
                    raise TimeoutError
        except aiohttp.ClientError, TimeoutError:
            message = f"the owner of {pool_name}, {owner_url}, does not respond; try again"
            raise ApiError(503, message) from None
        finally:
            pending.cancel()

    async def _send_request(
        self, request: web.Request, member_url: str, body: aiohttp.StreamReader | None
    ) -> aiohttp.ClientResponse:
        headers = {
            name: request.headers[name] for name in _COPIED_HEADERS if name in request.headers
        }
        return await self._session.request(
            request.method,
            URL(member_url + request.rel_url.raw_path_qs, encoded=True),
            headers=headers | {_FORWARDED_HEADER: "yes"},
            data=body,
            allow_redirects=False,
        )


FORWARDER = web.AppKey("forwarder", RequestForwarder)


def is_forwarded(request: web.Request) -> bool:
    return _FORWARDED_HEADER in request.headers
