"""Errors that become a response with the body `{"error": message}`."""

from collections.abc import Iterator
from contextlib import contextmanager

from aiohttp import web
from aiohttp.typedefs import Handler

from hnstream.errors import FatalError


class ApiError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


@contextmanager
def convert_value_errors(status: int) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ApiError(status, str(error)) from None


def build_error_response(status: int, message: str | None) -> web.Response:
    return web.json_response({"error": message}, status=status)


@web.middleware
async def error_middleware(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except ApiError as error:
        return build_error_response(error.status, str(error))
    except web.HTTPClientError as error:
        return build_error_response(error.status, error.text)
    except FatalError as error:  # The pool has closed, or Kafka or Redis is unreachable.
        if request.writer.output_size:
            raise
        return build_error_response(503, str(error))
