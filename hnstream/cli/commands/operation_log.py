from typing import Any, get_args

import click

from hnstream.cli.output import print_table, write_json_lines
from hnstream.cli.remote import pass_client
from hnstream.messages.schema import OperationName
lazy from hnstream.api.client import DaemonClient

_MAX_PAGE_SIZE = 1_000


@click.command("operations", context_settings={"show_default": True})
@click.option("--player", help="Only those that name an id of this player's account.")
@click.option("--game", help="Only the voids and unvoids of this game.")
@click.option("--op", type=click.Choice(get_args(OperationName)), help="Only those of this type.")
@click.option("--limit", type=click.IntRange(1), default=100, help="The most to print.")
@click.option("--format", "output_format", type=click.Choice(["table", "jsonl"]), default="table")
@pass_client
async def print_operations(
    client: DaemonClient, limit: int, output_format: str, **filters: str | None
) -> None:
    """Print a pool's operations, latest first, each with its time and reason."""
    query = {name: value for name, value in filters.items() if value is not None}
    rows, remaining_count = list[list[str]](), limit
    while True:
        parameters = query | {"limit": str(min(remaining_count, _MAX_PAGE_SIZE))}
        page = await client.request_json("GET", "/operations", params=parameters)
        if output_format == "jsonl":
            write_json_lines(page["operations"])
        else:
            rows += map(_format_row, page["operations"])
        remaining_count -= len(page["operations"])
        if not (page["next"] and remaining_count):
            break
        query["cursor"] = page["next"]
    if rows:
        print_table(["time", "op", "fields", "reason"], rows, left_aligned_count=4)
    elif output_format == "table":
        click.echo("There are no such operations.")
    if page["next"]:
        click.echo("There are earlier ones. Raise --limit to print them.", err=True)


def _format_row(operation: dict[str, Any]) -> list[str]:
    time, op, reason = map(operation.pop, ("time", "op", "reason"))
    fields = (name if value is True else f"{name}={value}" for name, value in operation.items())
    return [time, op, " ".join(fields), reason or ""]
