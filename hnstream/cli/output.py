"""Write tables, JSON Lines and errors to the terminal, with control characters escaped."""

import math
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import batched
from typing import Any, BinaryIO

import click
import msgspec

_ITEMS_PER_WRITE = 2_000


@contextmanager
def report_errors(prefix: str = "") -> Iterator[None]:
    """Convert an OSError or a ValueError to a one-line error message."""
    try:
        yield
    except (OSError, ValueError) as error:
        raise click.ClickException(escape_controls(f"{prefix}{error}")) from None


def escape_controls(text: str) -> str:
    """Escape unprintable characters, so that a player id cannot control the terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def print_line(text: str, to_stderr: bool = False) -> None:
    click.echo(escape_controls(text), err=to_stderr)


def print_table(
    header: Sequence[str], rows: Iterable[Sequence[str]], left_aligned_count: int = 1
) -> None:
    """Align the first `left_aligned_count` columns to the left, and the rest to the right."""
    lines = [header, *([escape_controls(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    template = "  ".join(
        f"{{:{'<' if index < left_aligned_count else '>'}{width}}}"
        for index, width in enumerate(widths)
    )
    click.echo("\n".join(template.format(*line).rstrip() for line in lines))


def write_json_lines(items: Iterable[object], file: BinaryIO | None = None) -> None:
    """Write to `file`, or by default to standard output."""
    encoder, file = msgspec.json.Encoder(), file or sys.stdout.buffer
    for chunk in batched(items, _ITEMS_PER_WRITE, strict=False):
        file.write(encoder.encode_lines(chunk))
    file.flush()


def format_baseline_summary(summary: Mapping[str, Any]) -> str:
    """`summary` has the fields of a `BaselineSummary`, as in JSON."""
    winners = {"hnstream": "hnstream", "baseline": "the baseline", None: "neither clearly"}
    margin = math.inf if summary["margin"] is None else summary["margin"]
    return (
        "{winner} predicts better: log loss {log_loss:.4f} against the baseline's "
        "{baseline_log_loss:.4f} over {games:,} games, a gain of {gain:+.4f} ± {margin:.4f} (95%)"
    ).format_map({**summary, "winner": winners[summary["better"]], "margin": margin})


def format_statistic_weights(weights: dict[str, float]) -> list[tuple[str, str]]:
    """Return each name with its weight, in descending order of absolute weight."""
    names = sorted(weights, key=lambda name: -abs(weights[name]))
    return [(name, f"{weights[name]:+z.1f}") for name in names]
