import click

from hnstream.cli.output import print_line
from hnstream.cli.remote import (
    list_players_without_games,
    pass_client,
    reason_option,
    send_messages,
)
lazy from hnstream.api.client import DaemonClient

_COMPACTION_NOTICE = (
    "This pool has compacted games. If both ids have some, `hnstream status` reports the change "
    "as pending until `hnstream rebuild`."
)

_players_argument = click.argument("player_ids", metavar="PLAYER...", nargs=-1, required=True)


@click.command("merge")
@_players_argument
@click.option("--into", metavar="PLAYER", required=True, help="The id that remains.")
@reason_option
@pass_client
async def merge_players(
    client: DaemonClient, player_ids: tuple[str, ...], into: str, reason: str | None
) -> None:
    """Count these players' games, later ones too, for another id. A new id is a rename."""
    new_ids = await list_players_without_games(client, [*player_ids, into])
    for player_id in player_ids:
        merge = {"op": "merge", "player": player_id, "into": into, "reason": reason}
        if await send_messages(client, [merge]):
            print_line(f"{player_id} was already merged into {into}.")
        elif player_id in new_ids:
            print_line(f"{player_id} has no games. Any later ones will count for {into}.")
        elif into in new_ids:
            print_line(f"Merged {player_id} into {into}, which had no games.")
        else:
            print_line(f"Merged {player_id} into {into}.")
    if into not in new_ids and (await client.request_json("GET", ""))["folded"]:
        click.echo(_COMPACTION_NOTICE)


@click.command("unmerge")
@_players_argument
@reason_option
@pass_client
async def unmerge_players(
    client: DaemonClient, player_ids: tuple[str, ...], reason: str | None
) -> None:
    """Undo these players' merges, so that the games under each id count for it again."""
    status, has_unmerged = await client.request_json("GET", ""), False
    for player_id in player_ids:
        if await send_messages(client, [{"op": "unmerge", "player": player_id, "reason": reason}]):
            print_line(f"{player_id} is not merged into another id, so nothing changed.")
        else:
            print_line(f"Unmerged {player_id}.")
            has_unmerged = True
    if has_unmerged and status["folded"]:
        click.echo(_COMPACTION_NOTICE)
