from itertools import chain
from urllib.parse import quote

import click

from hnstream.cli.input_file import InputFile, pass_input_file
from hnstream.cli.remote import pass_client, send_messages
from hnstream.messages.schema import Game
lazy from hnstream.api.client import DaemonClient


@click.command("correct")
@pass_input_file
@pass_client
async def correct_games(client: DaemonClient, input_file: InputFile) -> None:
    """Replace games by those in FILE with the same ids, raising the revision of each."""
    corrected_count = 0
    for record, game in chain.from_iterable(input_file.read_valid_chunks()):
        if not isinstance(game, Game):
            input_file.reject_record(record, "this is not a game")
            continue
        report = await client.request_json("GET", "/games/" + quote(str(game.id), safe=""))
        if "game" not in report:
            input_file.reject_record(record, f"there is no game {game.id!r} to correct")
            continue
        game.revision = report["game"].get("revision", 0) + 1
        await send_messages(client, [game])
        corrected_count += 1
    click.echo(f"Corrected {corrected_count:,} games.")
    input_file.raise_if_rejected()
