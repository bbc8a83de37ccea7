import functools
import sys
from collections.abc import Iterator
from typing import Any

import click

from hnstream.cli.delivery import deliver_file, destination_options
from hnstream.cli.input_file import InputFile, pass_input_file
from hnstream.cli.output import report_errors
from hnstream.files import seeds
from hnstream.files.records import InputRecord
from hnstream.messages.times import parse_time


@click.command("seed")
@click.option("--from", "system", type=click.Choice(seeds.SOURCE_SYSTEMS), required=True)
@click.option(
    "--team-size",
    type=click.IntRange(1),
    help="The team size of a typical game. Elo and Glicko ratings depend on it.",
)
@click.option("--centre", type=float, help="A newcomer's rating there.  [default: 25 or 1500]")
@click.option(
    "--beta",
    type=click.FloatRange(0, min_open=True),
    default=seeds.DEFAULT_BETA,
    help="The beta of your TrueSkill or OpenSkill.  [default: 25/6]",
)
@click.option(
    "--time",
    metavar="TIME|before",
    help="The time of the ratings, for players with no last_played. Earlier games are assumed to "
    "be included in them. `before` means before every game of the pool.",
)
@destination_options
@functools.partial(pass_input_file, has_games=False)
def import_seeds(
    input_file: InputFile,
    system: str,
    team_size: int | None,
    centre: float | None,
    beta: float,
    time: str | None,
    **options: Any,
) -> None:
    """Import ratings from another system, keeping their order.

    FILE has one row per player. A `points` column is imported unchanged. The seeds go to --url or
    --kafka, or by default are printed.
    """
    if team_size is None and system in seeds.TEAM_SIZE_DEPENDENT_SYSTEMS:
        raise click.UsageError(
            f"the scale of {system} ratings depends on the team size: "
            "give that of a typical game as --team-size, which is 1 for duels"
        )
    default_time = _parse_seed_time(time)

    def read_seed_records() -> Iterator[InputRecord]:
        table = seeds.read_rating_table(input_file.stream, input_file.csv_options)
        scale = seeds.RatingScale.for_system(system, team_size or 1, beta, centre)
        input_file.print_notice(table.describe_fields())
        if centre is None and system != "hnstream":
            seeds.validate_centre(table, scale)
        yield from seeds.read_seeds(table, scale, default_time)

    input_file.records = read_seed_records()
    if options["url"] or options["kafka"]:
        deliver_file(input_file, options)
        return
    for chunk in input_file.read_valid_chunks():
        sys.stdout.buffer.writelines(record.value + b"\n" for record, _ in chunk)
    input_file.raise_if_rejected()


def _parse_seed_time(text: str | None) -> seeds.SeedTime:
    if text is None or text == "before":
        return "before" if text else None
    with report_errors("--time takes a time or `before`: "):
        return parse_time(text)
