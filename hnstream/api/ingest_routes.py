"""The one route that writes to a pool."""

import asyncio
import time
from weakref import WeakValueDictionary

from aiohttp import web
from msgspec import UNSET

from hnstream.api.auth import WRITE_ROUTE_NAME
from hnstream.api.backend import BACKEND, ApiBackend
from hnstream.api.bodies import BODY_READER, SMALL_BODY_BYTES
from hnstream.api.errors import ApiError
from hnstream.api.openapi import document_route
from hnstream.api.requests import encode_response, parse_pool_name
from hnstream.api.schemas import IngestResponse, RejectedMessage
from hnstream.errors import FatalError
from hnstream.messages.framing import FramedBody, TooManyMessagesError
from hnstream.messages.schema import Game, Operation, Unvoid, Void
from hnstream.runtime.batching import MAX_BATCH_BYTES, decode_records
from hnstream.runtime.pipeline import MAX_BATCH_MESSAGES, IngestRequest
from hnstream.runtime.workers import run_in_worker

_MAX_BODY_BYTES = 64 * 2**20
_MAX_LISTED_REJECTS = 2_000
# A decoded batch is many times the size of its JSON. With two, decoding overlaps a commit.
_MAX_DECODED_BATCHES_PER_POOL = 2
# Distinct arrival times preserve the order of games that have no time of their own.
_ARRIVAL_SPACING_SECONDS = 1e-6

_batch_semaphores = WeakValueDictionary[str, asyncio.Semaphore]()

routes = web.RouteTableDef()


@routes.post("/v1/pools/{pool}/games", name=WRITE_ROUTE_NAME)
@document_route("take_messages", IngestResponse, body=(Game, Operation))
async def ingest_messages(request: web.Request) -> web.Response:
    """Ingest one message, a JSON array or JSON Lines, and respond once the accepted messages are
    durable. The status is 422 if all were rejected."""
    pool_name, response = parse_pool_name(request), IngestResponse()
    semaphore = _batch_semaphores.setdefault(
        pool_name, asyncio.Semaphore(_MAX_DECODED_BATCHES_PER_POOL)
    )
    async with request.app[BODY_READER].read_body(request, _MAX_BODY_BYTES) as content:
        body, index = await _frame_body(content), 0
        while index < len(body):
            async with semaphore:
                index += await _ingest_chunk(request.app[BACKEND], pool_name, body, index, response)
    is_all_rejected = response.rejected and not (response.accepted or response.duplicates)
    return encode_response(response, 422 if is_all_rejected else 200)


async def _frame_body(content: bytearray) -> FramedBody:
    try:
        return await run_in_worker(FramedBody, content, is_small=len(content) <= SMALL_BODY_BYTES)
    except ValueError as error:
        status = 413 if isinstance(error, TooManyMessagesError) else 400
        raise ApiError(status, str(error)) from None


async def _ingest_chunk(
    backend: ApiBackend,
    pool_name: str,
    body: FramedBody,
    first_index: int,
    response: IngestResponse,
) -> int:
    """Ingest one batch from `first_index`, add its result to `response`, and return its size."""
    await asyncio.sleep(0)
    records = body.read_records(first_index, MAX_BATCH_MESSAGES, MAX_BATCH_BYTES)
    messages, now = await decode_records(records), time.time()
    arrival_times = [now + index * _ARRIVAL_SPACING_SECONDS for index in range(len(records))]
    request = IngestRequest(messages, arrival_times, lambda _: "http")
    try:
        result = await backend.ingest_batch(pool_name, request)
    except FatalError as error:
        raise ApiError(503, f"{error}; send the request again, as duplicates are ignored") from None
    response.accepted += result.accepted_count
    response.duplicates += result.duplicate_count
    listed = result.rejected[: _MAX_LISTED_REJECTS - len(response.rejected)]
    response.rejected += [RejectedMessage(first_index + i, str(error)) for i, error in listed]
    if unlisted_count := len(result.rejected) - len(listed):
        response.unlisted_rejects = unlisted_count + (response.unlisted_rejects or 0)
    runtime = backend.pools.get(pool_name)
    if runtime and (pending_ids := runtime.queries.ledger.pending_game_ids):
        pending_count = sum(
            m.id in pending_ids for m in messages if isinstance(m, Game | Void | Unvoid)
        )
        response.pending = (pending_count + (response.pending or 0)) or UNSET
    return len(records)
