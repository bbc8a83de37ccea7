import csv
import sys
import tempfile
from collections.abc import AsyncIterable, Iterator

import click
import msgspec

from hnstream.cli.remote import pass_client
from hnstream.files.cells import escape_id
from hnstream.files.csv_output import format_game_table, format_rating_row, make_rating_header
from hnstream.matchmaking.ratings import Rating
from hnstream.messages.schema import Game
lazy from hnstream.api.client import DaemonClient


class _ExportedRating(Rating, kw_only=True):
    player: str


@click.command("export", context_settings={"show_default": True})
@click.argument("what", type=click.Choice(["ratings", "games", "all", "player"]), default="ratings")
@click.argument("player_id", metavar="[ID]", required=False)
@click.option("--format", "output_format", type=click.Choice(["csv", "jsonl"]), default="jsonl")
@pass_client
async def export_pool(
    client: DaemonClient, what: str, player_id: str | None, output_format: str
) -> None:
    """Print a running pool's ratings, its games, all of its messages, or one player's data.

    `all` adds the operations that are in effect to the active games. `player ID` prints all that is
    stored about that player: the rating, merged ids, operations, results and games.
    """
    if (what == "player") != (player_id is not None):
        raise click.UsageError("give an ID after `player`, and after nothing else")
    if output_format == "csv" and what not in ("ratings", "games"):
        raise click.UsageError(f"CSV can hold ratings or games, but not {what}")
    query = {} if player_id is None else {"player": player_id}
    chunks = client.stream_lines(f"/export/{what}", params=query)
    if output_format == "jsonl":
        async for lines in chunks:
            sys.stdout.buffer.write(lines)
    elif what == "games":
        await _write_games_as_csv(chunks)
    else:
        with_skill = (await client.request_json("GET", ""))["settings"]["model"] == "paper"
        writer = csv.writer(sys.stdout)
        writer.writerow(make_rating_header(with_skill))
        async for lines in chunks:
            for rating in msgspec.json.Decoder(_ExportedRating).decode_lines(lines):
                writer.writerow(format_rating_row(escape_id(rating.player), rating))


async def _write_games_as_csv(chunks: AsyncIterable[bytes]) -> None:
    """Spool the games to a temporary file, because the header names all of their statistics."""
    with tempfile.TemporaryFile() as spool:
        async for lines in chunks:
            spool.write(lines)

        def read_games() -> Iterator[Game]:
            spool.seek(0)
            return map(msgspec.json.Decoder(Game).decode, filter(bytes.strip, spool))

        csv.writer(sys.stdout).writerows(format_game_table(read_games))
