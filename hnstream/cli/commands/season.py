import click

from hnstream.cli.remote import pass_client, reason_option, send_messages
lazy from hnstream.api.client import DaemonClient


@click.command("season")
@click.argument("name")
@click.option("--time", help="When it starts.  [default: now]")
@reason_option
@pass_client
async def start_season(
    client: DaemonClient, name: str, time: str | None, reason: str | None
) -> None:
    """Start the season NAME, which raises every sigma and starts new leaderboards."""
    previous_start = (await client.request_json("GET", ""))["seasons"].get(name)
    await send_messages(client, [{"op": "season", "name": name, "time": time, "reason": reason}])
    if previous_start:
        result = f"now starts at {time}" if time else "is unchanged"
        click.echo(f"That season was already set to start at {previous_start}, and {result}.")
    else:
        click.echo("Done.")
