import shlex
from typing import Any

import click

from hnstream.cli.output import escape_controls, print_line, print_table
from hnstream.cli.remote import pass_client, reason_option, send_messages
lazy from hnstream.api.client import DaemonClient

_MAX_PRINTED_SHIFTS = 50


@click.command("void")
@click.argument("ids", nargs=-1)
@click.option("--player", help="Void every game of this player, under all their merged ids.")
@click.option("--since", metavar="TIME", help="With --player, only games from this time on.")
@click.option("--keep-gains", is_flag=True, help="Refund lost points, and take back none.")
@click.option("--dry-run", is_flag=True, help="Change nothing, and print what would change.")
@reason_option
@pass_client
async def void_games(
    client: DaemonClient,
    ids: tuple[str, ...],
    player: str | None,
    since: str | None,
    keep_gains: bool,
    dry_run: bool,
    reason: str | None,
) -> None:
    """Void the games with these IDS, or a player's games, as if they had never been played."""
    if bool(ids) == bool(player) or (since and not player):
        raise click.UsageError("give either game ids, or --player with an optional --since")
    request = {"ids": ids, "player": player, "since": since, "solve": dry_run}
    if dry_run:
        request["keep_gains"] = keep_gains
    preview = await client.request_json("POST", "/void-preview", json=request)
    if dry_run:
        _print_preview(preview)
        if keep_gains:
            _print_refunds(preview["points_changes"])
        return
    active_ids = preview["games"] + preview["folded"]
    other_ids = sorted(set(ids) - set(active_ids))
    if player and not active_ids:
        raise click.ClickException(escape_controls(f"{player} has no active games in that period"))
    void = {"op": "void", "keep_gains": keep_gains, "reason": reason}
    await send_messages(client, [void | {"id": game_id} for game_id in active_ids + other_ids])
    click.echo(f"Voided {len(active_ids):,} games.")
    if player:
        undo_command = f"hnstream unvoid --url {client.redacted_url} -- {shlex.join(active_ids)}"
        print_line(f"To undo it: {undo_command}", to_stderr=True)
    for game_id in other_ids:
        print_line(f"{game_id} was not among the rated games. It is void from now on.")


def _print_preview(preview: dict[str, Any]) -> None:
    game_count, compacted_count = len(preview["games"]), len(preview["folded"])
    shifts = preview["moves"]
    summary = f"Voiding {game_count:,} games would change {len(shifts):,} ratings"
    summary += f" by half a point or more, and {len(preview['points_changes']):,} players' points."
    if compacted_count:
        summary += f" {compacted_count:,} more are compacted, and would be voided at a rebuild."
    click.echo(summary)
    rows = []
    for shift in shifts[:_MAX_PRINTED_SHIFTS]:
        before, after = shift["before"], shift["after"]
        cells = ["unrated", ""] if after is None else [f"{after:.1f}", f"{after - before:+.1f}"]
        rows.append([shift["player"], f"{before:.1f}", *cells])
    if rows:
        print_table(["player", "now", "after", "change"], rows)
    if len(shifts) > _MAX_PRINTED_SHIFTS:
        click.echo(f"The other {len(shifts) - _MAX_PRINTED_SHIFTS:,} would change less.")


def _print_refunds(shifts: list[dict[str, Any]]) -> None:
    click.echo(f"{len(shifts):,} players would get points back.")
    modes = sorted({*shift["modes"] for shift in shifts})
    rows = []
    for shift in shifts:
        changes = shift["change"], *map(shift["modes"].get, modes)
        rows.append([shift["player"], *(f"{change:+}" if change else "" for change in changes)])
    if rows:
        print_table(["player", "points", *map(escape_controls, modes)], rows)
