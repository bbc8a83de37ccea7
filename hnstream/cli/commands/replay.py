import click

from hnstream.cli.remote import pass_client
lazy from hnstream.api.client import DaemonClient


@click.command("replay")
@click.option(
    "--from",
    "start",
    metavar="earliest|TIME",
    default="earliest",
    show_default=True,
    help="Start at the first record with this timestamp or a later one.",
)
@pass_client
async def replay_topic(client: DaemonClient, start: str) -> None:
    """Make a running pool read its topic again, to recover rejected messages.

    Known games count once, and operations that were already applied are ignored.
    """
    response = await client.request_json("POST", "/replay", json={"from": start})
    click.echo(
        f"Replaying {response['offsets']:,} offsets of the topic {response['topic']}. "
        "`hnstream status` counts them as lag until they are read."
    )
