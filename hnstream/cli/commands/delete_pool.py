lazy import asyncio

import click

from hnstream.cli.remote import DEFAULT_URL, token_option, url_option
from hnstream.messages.pool_names import POOL_NAME_PATTERN, POOL_NAME_RULE
lazy from hnstream.api.client import DaemonClient


@click.command("delete-pool")
@click.argument("pool")
@click.option("--yes", is_flag=True, help="Do not ask for confirmation.")
@url_option
@token_option
def delete_pool(pool: str, yes: bool, url: str | None, token: str | None) -> None:
    """Permanently delete POOL from a running daemon: its games, files, Redis keys and metrics.

    A pool that has a topic is refused. Remove it from --topic and restart the daemon first.
    """
    if not POOL_NAME_PATTERN.fullmatch(pool):
        raise click.ClickException(f"a pool's name is {POOL_NAME_RULE}")
    if not yes:
        click.confirm(f"Permanently delete the pool {pool} and all its games?", abort=True)

    async def send_request() -> None:
        async with DaemonClient(url or DEFAULT_URL, pool, token) as client:
            if client.pool_name != pool:
                raise click.ClickException(f"--url names the pool {client.pool_name}, not {pool}")
            await client.request_json("DELETE", "")

    asyncio.run(send_request())
    click.echo(f"Deleted {pool}.")
