import click

from hnstream.cli.output import print_line
from hnstream.cli.remote import fetch_rating, pass_client, reason_option, send_messages
lazy from hnstream.api.client import DaemonClient


# Otherwise a negative POINTS would be an unknown option.
@click.command("adjust", context_settings={"ignore_unknown_options": True})
@click.argument("player")
@click.argument("points", type=int)
@click.option(
    "--id",
    "adjustment_id",
    required=True,
    help="Unique to this adjustment, such as a ticket number. A repeat counts once.",
)
@click.option("--mode", help="Change only the points in this mode.")
@reason_option
@pass_client
async def adjust_points(
    client: DaemonClient,
    player: str,
    points: int,
    adjustment_id: str,
    mode: str | None,
    reason: str | None,
) -> None:
    """Add POINTS, which may be negative, to the points of PLAYER. The rating is unchanged."""
    await client.request_json("GET", "")  # A POST would create a pool with a mistyped name.
    content = {"id": adjustment_id, "player": player, "points": points, "mode": mode}
    if await send_messages(client, [{"op": "adjust", **content, "reason": reason}]):
        print_line(f"{adjustment_id} was already applied, so nothing changed.")
    rating = await fetch_rating(client, player)
    total = (rating["modes"].get(mode, {}) if mode else rating).get("points")
    suffix = f" in {mode}" if mode else ""
    if total is None:
        print_line(f"{player} has no points{suffix} yet. The adjustment is added at placement.")
    else:
        print_line(f"{player} now has {total:,} points{suffix}.")
