"""The commands that send one operation for each argument: unvoid, ban, unban and erase."""

from typing import Literal

import click

from hnstream.cli.output import print_line
from hnstream.cli.remote import (
    list_players_without_games,
    pass_client,
    reason_option,
    send_messages,
)
lazy from hnstream.api.client import DaemonClient


def _define_command(op: str, field: Literal["id", "player"], help_text: str) -> click.Command:
    @click.command(op, help=help_text)
    @click.argument("ids", metavar=f"{field.upper()}...", nargs=-1, required=True)
    @reason_option
    @pass_client
    async def send_operations(
        client: DaemonClient, ids: tuple[str, ...], reason: str | None
    ) -> None:
        for player_id in await list_players_without_games(client, ids if field == "player" else ()):
            print_line(f"{player_id} has no games. The {op} still applies to any later games.")
        await send_messages(client, [{"op": op, field: id_, "reason": reason} for id_ in ids])
        click.echo("Done.")

    return send_operations


OPERATION_COMMANDS = [
    _define_command("unvoid", "id", "Make voided games active again."),
    _define_command(
        "ban", "player", "Remove players from the leaderboards. Their games still count."
    ),
    _define_command("unban", "player", "Return banned players to the leaderboards."),
    _define_command(
        "erase",
        "player",
        "Delete all ids of these players permanently. Their games count anonymously.",
    ),
]
