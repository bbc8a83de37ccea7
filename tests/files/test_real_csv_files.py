"""Four real CSV files, as published and in the formats that a spreadsheet may save them in."""

import csv
import gzip
import io
import json
import re
from typing import NamedTuple

import pytest

from harness.cli import run_hnstream
from tests.support.csv_files import read_csv_games
from tests.support.paths import require_external_data


class RealFile(NamedTuple):
    name: str
    game_count: int
    expected_description: str
    """Part of the line that reports the detected layout and columns."""
    header: str | None = None
    """The value of `--columns`, if the file has no header row."""


REAL_FILES = [
    RealFile("atp_matches_doubles_2010.csv", 60, "winner from `winner1_id`, `winner2_id`"),
    RealFile("cwl_data-2019-08-18-champs.csv", 6, "result from `win?`"),
    RealFile("football_results.csv", 60, "away_score from `away_score`"),
    RealFile(
        "frc_2019casj_matches.csv",
        60,
        "one row per game",
        header="id,red,red,red,blue,blue,blue,red_score,blue_score",
    ),
]
DATE_PATTERN = re.compile(r"^(\d{4})-(\d\d)-(\d\d)|^(2010)(\d\d)(\d\d)$")


def format_csv(rows, **dialect):
    output = io.StringIO()
    csv.writer(output, **dialect).writerows(rows)
    return output.getvalue()


def format_csv_with_dates(rows, date_template):
    def reformat_date(match):
        year, month, day = filter(None, match.groups())
        return date_template.format(year=year, month=month, day=day)

    return format_csv([DATE_PATTERN.sub(reformat_date, cell) for cell in row] for row in rows)


def format_csv_with_title(rows):
    title_row = ["Our results", *[""] * (len(rows[0]) - 1)]
    return format_csv([title_row, [], *rows])


def format_csv_with_blank_rows(rows):
    return "".join(format_csv([row, [""] * len(row)]) for row in rows)


FORMATTERS = {
    "semicolons": lambda rows: format_csv(rows, delimiter=";"),
    "tabs": lambda rows: format_csv(rows, delimiter="\t", lineterminator="\n"),
    "quoted-with-bom": lambda rows: "\ufeff" + format_csv(rows, quoting=csv.QUOTE_ALL),
    "title": format_csv_with_title,
    "blank-rows": format_csv_with_blank_rows,
    "day-first": lambda rows: format_csv_with_dates(rows, "{day}/{month}/{year}"),
    "month-first": lambda rows: format_csv_with_dates(rows, "{month}/{day}/{year}"),
    "dotted-dates": lambda rows: format_csv_with_dates(rows, "{day}.{month}.{year}"),
}


def summarise_results(games):
    """Return each game's players, scores and home team, independent of game and team order."""

    def summarise_team(team):
        return team["players"], int(team["score"]), team.get("side") == "home"

    return sorted(sorted(map(summarise_team, game["teams"])) for game in games)


@pytest.mark.parametrize("file", REAL_FILES, ids=lambda file: file.name)
def test_evaluate_reads_every_game_and_reports_the_detected_columns(file):
    path = require_external_data(f"raw/{file.name}")
    options = ["--columns", file.header] if file.header else []
    result = run_hnstream("evaluate", path, "--json", *options)
    assert json.loads(result.stdout)["games"] == file.game_count
    assert file.expected_description in result.stderr


@pytest.mark.parametrize("variant", FORMATTERS)
@pytest.mark.parametrize("file", REAL_FILES, ids=lambda file: file.name)
def test_format_variants_produce_identical_games(file, variant):
    content = require_external_data(f"raw/{file.name}").read_text()
    options = {"header": file.header.split(",")} if file.header else {}
    reformatted = FORMATTERS[variant](list(csv.reader(io.StringIO(content))))
    assert read_csv_games(reformatted, **options) == read_csv_games(content, **options)


def test_football_csv_has_the_same_results_as_its_json_conversion():
    with gzip.open(require_external_data("football-international.jsonl.gz")) as file:
        expected = [json.loads(next(file)) for _ in range(60)]
    actual = read_csv_games(require_external_data("raw/football_results.csv").read_text())
    assert summarise_results(actual) == summarise_results(expected)
