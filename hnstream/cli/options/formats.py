"""The options for reading CSV files and custom record formats."""

from functools import partial
from typing import Any

import click

from hnstream.cli.options.decorators import combine_options, define_option
from hnstream.cli.output import report_errors
from hnstream.messages import limits
from hnstream.messages.custom_decoder import CustomDecoder, load_decoder


def _parse_decoder(_: object, __: object, reference: str | None) -> CustomDecoder | None:
    with report_errors("--decoder: "):
        return load_decoder(reference) if reference else None


def _parse_overrides(_: object, __: object, texts: tuple[str, ...]) -> list[tuple[str, str]]:
    if invalid := [text for text in texts if "=" not in text]:
        raise click.BadParameter(f"{invalid[0]!r} is not NAME=HEADER")
    return [text.partition("=")[::2] for text in texts]


def _parse_labels(max_count: int, _: object, __: object, texts: tuple[str, ...]) -> list[str]:
    labels = list(dict.fromkeys(map(str.strip, texts)))
    if len(labels) > max_count:
        raise click.BadParameter(f"{len(labels)} were given, and the limit is {max_count}")
    for label in labels:
        if not 1 <= len(label) <= limits.MAX_LABEL_LENGTH:
            raise click.BadParameter(
                f"{label!r} must have 1 to {limits.MAX_LABEL_LENGTH} characters"
            )
    return labels


_DECODER_ATTRIBUTES: dict[str, Any] = {"metavar": "MODULE:FUNCTION", "callback": _parse_decoder}

topic_decoder_option = define_option(
    "--decoder", **_DECODER_ATTRIBUTES, help="Converts a Kafka record to messages."
)
# It has another parameter name and no variable, so that the daemon's decoder is not used on files.
line_decoder_option = click.option(
    "--decoder", "line_decoder", **_DECODER_ATTRIBUTES, help="Converts a line of FILE to messages."
)

# The parameter names are the fields of `CsvOptions`.
csv_options = combine_options(
    click.option(
        "--column",
        "column_overrides",
        metavar="NAME=HEADER",
        multiple=True,
        callback=_parse_overrides,
        help="Read the CSV column HEADER as NAME, as in winner=champ. NAME= ignores that field.",
    ),
    click.option(
        "--columns",
        "header",
        metavar="NAME,...",
        callback=lambda _, __, text: text.split(",") if text else (),
        help="The header of a CSV file that has none, such as id,red,blue,red_score,blue_score.",
    ),
    click.option(
        "--split", "player_separator", metavar="TEXT", help="The separator of players in one cell."
    ),
    click.option(
        "--dates",
        "date_order",
        type=click.Choice(["day-first", "month-first"]),
        help="How to read a date such as 01/02/2027.",
    ),
    click.option(
        "--decimal",
        "decimal_mark",
        type=click.Choice([".", ","]),
        help="The decimal mark, for a number such as 1,234.",
    ),
    click.option(
        "--letter-case",
        type=click.Choice(["same", "distinct"]),
        help="Whether Ann and ann in a CSV file are the same player.",
    ),
)
game_csv_options = combine_options(
    click.option(
        "--stat",
        "statistic_names",
        metavar="COLUMN",
        multiple=True,
        callback=partial(_parse_labels, limits.MAX_STATISTICS),
        help="Learn from this CSV column of per-player numbers, such as kills. Repeatable.",
    ),
    click.option(
        "--bot",
        "bot_labels",
        metavar="NAME",
        multiple=True,
        callback=partial(_parse_labels, limits.MAX_BOTS),
        help="Read this player id in a CSV file as a bot. Repeatable.",
    ),
)
