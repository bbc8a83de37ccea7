"""Helpers for the commands that call a running daemon."""

import functools
from collections.abc import Callable, Coroutine, Iterable
from typing import Any
lazy import asyncio

import click
import msgspec

from hnstream.api.config import ApiConfig
from hnstream.cli.options.decorators import combine_options, define_option
from hnstream.cli.output import escape_controls
from hnstream.messages.pool_names import DEFAULT_POOL_NAME
lazy from hnstream.api.client import DaemonClient

DEFAULT_URL = f"http://{ApiConfig.host}:{ApiConfig.port}"

url_option = define_option("--url", help=f"The daemon's address, such as {DEFAULT_URL}.")
token_option = define_option(
    "--token", help="The daemon's token, if it has one. Prefer HNSTREAM_TOKEN."
)
daemon_options = combine_options(
    url_option,
    define_option(
        "--pool", default=DEFAULT_POOL_NAME, show_default=True, help="The pool at that address."
    ),
    token_option,
)

reason_option = click.option(
    "--reason", help="Stored in the journal, unless it mentions an erased player."
)


def pass_client(command: Callable[..., Coroutine[Any, Any, None]]) -> Callable[..., None]:
    """Add `daemon_options`, and run the async `command` with a client as its first argument."""

    async def run_with_client(
        url: str | None, pool: str, token: str | None, **options: Any
    ) -> None:
        async with DaemonClient(url or DEFAULT_URL, pool, token) as client:
            await command(client, **options)

    @functools.wraps(command)
    def run_command(**options: Any) -> None:
        asyncio.run(run_with_client(**options))

    return daemon_options(run_command)


async def send_messages(client: DaemonClient, messages: list[Any]) -> int:
    """Return the count of duplicates. Fail on a reject, and print a notice if any is pending."""
    response = await client.send_records(list(map(msgspec.json.encode, messages)))
    if count := response.get("pending"):
        click.echo(
            f"{count:,} games are compacted: the change is pending until `hnstream rebuild`."
        )
    if rejected := response["rejected"]:
        rejected_count = len(rejected) + response.get("unlisted_rejects", 0)
        counts = f"{rejected_count} of {len(messages)} rejected"
        raise click.ClickException(escape_controls(f"{rejected[0]['reason']} ({counts})"))
    return int(response["duplicates"])


async def list_players_without_games(client: DaemonClient, player_ids: Iterable[str]) -> list[str]:
    """This also fails if the pool does not exist, which a POST would create."""
    await client.request_json("GET", "")
    return [
        player_id
        for player_id in player_ids
        if not (await fetch_rating(client, player_id))["games"]
    ]


async def fetch_rating(client: DaemonClient, player_id: str) -> Any:
    response = await client.request_json("GET", "/ratings", params={"player": player_id})
    return response["ratings"][player_id]
