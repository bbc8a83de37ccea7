"""Parse requests and encode responses."""

from functools import partial
from itertools import batched

import msgspec
from aiohttp import web

from hnstream.api.backend import BACKEND
from hnstream.api.bodies import BODY_READER, SMALL_BODY_BYTES
from hnstream.api.errors import ApiError, convert_value_errors
from hnstream.messages.pool_names import POOL_NAME_PATTERN, POOL_NAME_RULE
from hnstream.runtime.pool_runtime import PoolRuntime
from hnstream.runtime.workers import run_in_worker

_MAX_QUERY_BODY_BYTES = 2**20
_VALUES_PER_CHUNK = 10_000


def parse_pool_name(request: web.Request) -> str:
    """Return the path's pool name, whether or not the pool exists. Raises ApiError."""
    if not POOL_NAME_PATTERN.fullmatch(name := request.match_info["pool"]):
        raise ApiError(400, f"a pool's name is {POOL_NAME_RULE}")
    return name


def find_pool(request: web.Request) -> PoolRuntime:
    """Return the open pool that the path names. Raises ApiError."""
    return request.app[BACKEND].get_pool(request.match_info["pool"])


def find_readable_pool(request: web.Request) -> PoolRuntime:
    """Like `find_pool`, for a response that may contain player ids."""
    if (runtime := find_pool(request)).pipeline.may_lack_erasures:
        raise ApiError(
            503,
            "this pool was restored from a backup, and is waiting to read later erasures from "
            "Redis. To read it without Redis, start the daemon without --redis",
        )
    return runtime


def parse_query[T](request: web.Request, schema: type[T]) -> T:
    with convert_value_errors(400):
        return msgspec.convert(dict(request.query), schema, strict=False)


async def parse_body[T](request: web.Request, schema: type[T]) -> T:
    decode = partial(msgspec.json.decode, type=schema)
    async with request.app[BODY_READER].read_body(request, _MAX_QUERY_BODY_BYTES) as body:
        with convert_value_errors(400):
            parsed: T = await run_in_worker(decode, body, is_small=len(body) <= SMALL_BODY_BYTES)
    return parsed


def encode_response(body: object, status: int = 200) -> web.Response:
    encoded = msgspec.json.encode(body)
    return web.Response(body=encoded, status=status, content_type="application/json")


def encode_large_response(body: msgspec.Struct) -> web.Response:
    """For a worker thread: encode each list in chunks, between which the GIL can be released."""

    def encode_list(values: list[object]) -> msgspec.Raw:
        chunks = map(msgspec.json.encode, batched(values, _VALUES_PER_CHUNK, strict=False))
        return msgspec.Raw(b"[%b]" % b",".join([chunk[1:-1] for chunk in chunks]))

    fields = msgspec.structs.asdict(body).items()
    lists = {name: encode_list(value) for name, value in fields if isinstance(value, list)}
    return encode_response(msgspec.structs.replace(body, **lists))
