"""Convert another system's ratings to seeds, in the same order."""

import contextlib
import io
import math
from dataclasses import dataclass
from itertools import chain
from statistics import fmean
from typing import Any, Literal

import msgspec

from hnstream.files.cells import escape_id
from hnstream.files.column_names import RATING_SCHEMA
from hnstream.files.csv_options import CsvOptions
from hnstream.files.csv_table import CsvTable
from hnstream.files.header import CsvRow
from hnstream.files.records import (
    InputRecord,
    MalformedFileError,
    open_decompressed,
    peek_first_byte,
    read_records,
)
from hnstream.matchmaking.formulas import BASE_RATING
from hnstream.messages.schema import Seed

SOURCE_SYSTEMS = ("trueskill", "openskill", "elo", "glicko", "hnstream")
TEAM_SIZE_DEPENDENT_SYSTEMS = ("elo", "glicko")
"""The systems whose `RatingScale` depends on the team size."""
DEFAULT_BETA = 25 / 6
"""The default standard deviation of a performance in TrueSkill and OpenSkill."""

type SeedTime = float | Literal["before"] | None
"""`--time`: when the ratings were exported. `before` precedes every game, and None is unknown."""

_DEFAULT_MU = 25
_GLICKO_NEWCOMER_SIGMA = 350.0
_NEWCOMER_SIGMA_POINTS = 125.0
_IMPORTED_SIGMA_POINTS = 80.0
"""What remains unknown about a player of whom another system is certain: its model is not ours."""
_SUMMARY_ROW_LABELS = {"total", "totals", "grand total", "sum", "average", "mean"}
_MIN_CENTRE_SAMPLE_SIZE = 200
_MAX_CENTRE_SAMPLE_SIZE = 100_000
_MAX_CENTRE_OFFSET_POINTS = 200


@dataclass(frozen=True)
class RatingScale:
    """A map from another system's units to points. It is a first guess, which a pool then rescales.

    rating = BASE_RATING + rating_factor (source rating - centre)
    """

    system: str
    centre: float
    """A newcomer's rating in the source system."""
    rating_factor: float
    newcomer_sigma: float
    """A newcomer's uncertainty in the source system."""

    @classmethod
    def for_system(
        cls, system: str, team_size: int, beta: float, centre: float | None
    ) -> RatingScale:
        """TrueSkill and OpenSkill are scaled so that their newcomers' uncertainty becomes ours.

        Elo and Glicko are in points already. They rate a team by its mean, which hnstream
        multiplies by the square root of `team_size`.
        """
        if system in ("trueskill", "openskill"):
            centre = _DEFAULT_MU if centre is None else centre
            return cls(system, centre, _NEWCOMER_SIGMA_POINTS / (2 * beta), 2 * beta)
        factor = 1 / math.sqrt(team_size) if system in TEAM_SIZE_DEPENDENT_SYSTEMS else 1.0
        return cls(
            system, BASE_RATING if centre is None else centre, factor, _GLICKO_NEWCOMER_SIGMA
        )

    @property
    def has_sigma(self) -> bool:
        return self.system != "elo"

    def convert_sigma(self, source_sigma: float) -> float:
        """Interpolate between the variances of an imported veteran and of a newcomer."""
        if self.system == "hnstream" or source_sigma < 0:  # Validation rejects a negative sigma.
            return source_sigma
        unknown_fraction = min(source_sigma / self.newcomer_sigma, 1.0) ** 2
        variance_range = _NEWCOMER_SIGMA_POINTS**2 - _IMPORTED_SIGMA_POINTS**2
        return math.sqrt(_IMPORTED_SIGMA_POINTS**2 + unknown_fraction * variance_range)

    def convert_rating(self, source_rating: float) -> float:
        return BASE_RATING + self.rating_factor * (source_rating - self.centre)


def read_rating_table(stream: io.BufferedReader, options: CsvOptions) -> CsvTable:
    """Read CSV, or JSON objects whose keys are column names. Raises MalformedFileError."""
    with open_decompressed(stream) as content:
        if peek_first_byte(content) in (b"{", b"["):
            return _read_json_table(content, options)
        return CsvTable.from_stream(content, RATING_SCHEMA, options)


def validate_centre(table: CsvTable, scale: RatingScale) -> None:
    """Raise MalformedFileError if the mean rating is far from `scale.centre`.

    Newcomers start at the centre, so a wrong one misplaces them relative to every seeded player.
    """
    ratings = []
    for row_index in range(0, len(table), 1 + len(table) // _MAX_CENTRE_SAMPLE_SIZE):
        with contextlib.suppress(ValueError):  # `read_seeds` reports invalid cells.
            if (rating := table.parse_number("rating", row_index)) is not None:
                ratings.append(rating)
    if len(ratings) < _MIN_CENTRE_SAMPLE_SIZE:
        return
    mean_rating = fmean(ratings)
    if abs(scale.convert_rating(mean_rating) - BASE_RATING) > _MAX_CENTRE_OFFSET_POINTS:
        raise MalformedFileError(
            f"the mean rating is {mean_rating:.4g}, far from the default centre of "
            f"{scale.centre:g}: give your system's initial rating as --centre"
        )


def read_seeds(table: CsvTable, scale: RatingScale, default_time: SeedTime) -> list[InputRecord]:
    """Return a record per row, with `default_time` if it has none. Raises MalformedFileError."""
    if scale.has_sigma and "sigma" not in table.fields:
        raise MalformedFileError("no `sigma` column: select one with --column sigma=HEADER")
    encode_json = msgspec.json.Encoder().encode
    default_seconds = None if default_time == "before" else default_time
    records = []
    first_line_numbers: dict[str | int, int] = {}
    for row_index, line_number in enumerate(table.line_numbers):
        try:
            seed = _parse_seed(table, row_index, scale, default_seconds)
            first_line_number = first_line_numbers.setdefault(seed.player, line_number)
            if first_line_number != line_number:
                raise ValueError(f"duplicate player: already rated on line {first_line_number}")
            if default_time is None and seed.time is None:
                raise MalformedFileError(
                    f"line {line_number} has no `last_played`, so games that these ratings include "
                    "could be counted twice. Give the time of the export, as in "
                    "--time 2027-01-04T12:00Z, or --time before if the ratings include none of "
                    "the games that the pool has or will receive"
                )
            records.append(InputRecord(line_number, encode_json(seed)))
        except ValueError as error:
            records.append(InputRecord.from_error(line_number, str(error)))
    return records


def _parse_seed(
    table: CsvTable, row_index: int, scale: RatingScale, default_time: float | None
) -> Seed:
    table.validate_cell_counts([row_index])
    player_ids = table.parse_player_ids("player", [row_index])
    rating = table.parse_number("rating", row_index)
    sigma = table.parse_number("sigma", row_index) if scale.has_sigma else 0.0
    if len(player_ids) != 1 or rating is None or sigma is None:
        raise ValueError("the row is missing a player, a rating or a sigma")
    [player_id] = player_ids
    is_last_row = row_index == len(table) - 1
    if is_last_row and player_id.lower().rstrip(":") in _SUMMARY_ROW_LABELS:
        raise ValueError("the last row appears to be a summary: if it is a player, move it up")
    time = table.parse_time(row_index)
    return Seed(
        player=player_id,
        rating=round(scale.convert_rating(rating), 6),
        sigma=round(scale.convert_sigma(sigma), 6),
        games=int(table.parse_number("games", row_index) or 0),
        time=default_time if time is None else time,
        points=_parse_points(table, row_index),
    )


def _parse_points(table: CsvTable, row_index: int) -> int | None:
    """They are not rescaled, because players have already seen them."""
    points = table.parse_number("points", row_index)
    if points is not None and not points.is_integer():
        raise ValueError(f"`points` must be an integer, not {points}")
    return None if points is None else int(points)


def _read_json_table(stream: io.BufferedReader, options: CsvOptions) -> CsvTable:
    """Read one row per JSON object. The keys of the first object are the header."""
    records = read_records(stream)
    first_record = next(records, None)
    header = list(_decode_object(first_record)) if first_record else []
    [player_index] = RATING_SCHEMA.resolve_fields(header, options)["player"]

    def convert_to_row(record: InputRecord) -> CsvRow:
        values = map(_decode_object(record).get, header)
        cells = ["" if value is None else str(value) for value in values]
        # JSON has its own null, so a string such as "NULL" is a real id and not a placeholder.
        cells[player_index] = escape_id(cells[player_index])
        return CsvRow(record.line_number, cells)

    all_records = chain([first_record] if first_record else [], records)
    return CsvTable(header, map(convert_to_row, all_records), RATING_SCHEMA, options)


def _decode_object(record: InputRecord) -> dict[str, Any]:
    try:
        return msgspec.json.decode(record.value, type=dict[str, Any])
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise MalformedFileError(f"line {record.line_number}: {error}") from None
