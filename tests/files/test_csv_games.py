"""Reading games from CSV in both layouts."""

import contextlib
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hnstream.files.records import MalformedFileError
from hnstream.messages.times import parse_time
from tests.support.csv_files import read_csv_errors, read_csv_games, read_csv_records

VALID_CSV = "date,home,away,home_score,away_score\n2026-03-14,ann,bo,2,1\n2026-04-02,bo,cy,0,0\n"


def read_ranks(content, **options):
    """Return the ranks in the file's only game, by each team's space-separated player ids."""
    [game] = read_csv_games(content, **options)
    return {" ".join(team["players"]): team.get("rank") for team in game["teams"]}


def test_home_and_away_teams_have_sides_unless_neutral_is_true():
    content = "Home Team,Away Team,FTHG,FTAG,neutral\nann,bo,2,1,FALSE\nbo,cy,0,3,TRUE"
    first, second = read_csv_games(content)
    assert first["teams"] == [
        {"players": ["ann"], "score": 2, "side": "home"},
        {"players": ["bo"], "score": 1, "side": "away"},
    ]
    assert second["teams"] == [{"players": ["bo"], "score": 0}, {"players": ["cy"], "score": 3}]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("Loser,Winner\nbo,ann", {"ann": 1, "bo": 2}),
        ("winner,loser,draw\nann,bo,yes", {"ann": 1, "bo": 1}),
        ("winner_name,winner_id,winner_rank,loser_name,loser_id\nA,1,9,B,2", {"1": 1, "2": 2}),
        ("winner1,winner2,loser1,loser2\na,b,c,", {"a b": 1, "c": 2}),
        ("black,white,result\nann,bo,0-1", {"ann": 1, "bo": 2}),
        ("white,black,result\nann,bo,1/2-1/2", {"ann": 1, "bo": 1}),
        ("player1,player2,winner\nann,bo,bo", {"ann": 2, "bo": 1}),
        ("team_a,team_b,winner\nann,bo,Team B", {"ann": 2, "bo": 1}),
        ("HomeTeam,AwayTeam,FTR\nann,bo,A", {"ann": 2, "bo": 1}),
        ("red_team,red1,red2,blue_team,blue1,blue2,winner\nR,a,b,B,c,d,red", {"a b": 1, "c d": 2}),
        ("game,player,win\n1,ann,TRUE\n1,bo,FALSE", {"ann": 1, "bo": 3}),
        ("race,driver,position\n1,a,2\n1,b,3\n1,c,1", {"a": 2, "b": 3, "c": 1}),
        ("id,match_id,team,player,result\n1,7,x,a,W\n2,7,y,c,l\n3,7,X,b,w", {"a b": 1, "c": 3}),
    ],
)
def test_common_column_names_are_recognised_without_options(content, expected):
    assert read_ranks(content) == expected


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("x,y,z\na,b,c", {"column_overrides": [("winner", "x"), ("winner", "Y"), ("loser", "z")]}),
        ("A title\na;b;c", {"header": ["winner", "winner", "loser"]}),
        ("winner,loser\na & b,c", {"player_separator": "&"}),
        ("game,player,rank\n1,a,1\n1,b,1\n1,c,2", {"column_overrides": [("team", "rank")]}),
    ],
)
def test_options_map_unrecognised_layouts(content, options):
    assert read_ranks(content, **options) == {"a b": 1, "c": 2}


@pytest.mark.parametrize(
    "content",
    [
        VALID_CSV.replace(",", ";"),
        VALID_CSV.replace(",", "\t"),
        VALID_CSV.replace(",", " | "),
        VALID_CSV.replace("\n", "\r\n"),
        VALID_CSV.replace("\n", "\r"),
        VALID_CSV.replace("\n", ",,\n,,,\n\n"),
        VALID_CSV.replace("date,home,away", 'DATE, "Home",Away '),
        "\ufeff" + VALID_CSV,
        "sep=;\n" + VALID_CSV.replace(",", ";"),
        "Results, spring 2026\nExported by ann,,,,\n\n" + VALID_CSV,
        VALID_CSV + VALID_CSV.partition("\n")[0],
        VALID_CSV.replace(",2,1", ",2.0,1.0"),
        VALID_CSV.replace(",2,1", ',"2,0","1,0"'),
        "\n".join(VALID_CSV.split()[index] for index in (0, 2, 1)),
        *(
            VALID_CSV.replace("2026-03-14", first_date).replace("2026-04-02", second_date)
            for first_date, second_date in [
                ("14/03/2026", "02/04/2026"),
                ("3/14/26", "4/2/26"),
                ("14.3.2026", "2.4.2026"),
                ("2026/3/14", "20260402"),
                ("14-Mar-26", '"April 2, 2026"'),
                ("2026-03-14 00:00:00 UTC", "2026-04-02T02:00+02:00"),
                ("3/14/2026 12:00 AM", "1775088000000"),
            ]
        ),
    ],
)
def test_format_variants_produce_identical_games(content):
    assert read_csv_games(content) == read_csv_games(VALID_CSV)


def test_date_and_time_columns_are_combined():
    [game] = read_csv_games("date,time,winner,loser\n14/03/2026,8:15 PM,a,b")
    assert game["time"] == parse_time("2026-03-14T20:15")


@pytest.mark.parametrize(
    ("content", "expected_error", "options"),
    [
        ("date,winner,loser\n01/02/2026,a,b", "line 2.*01/02/2026", {"date_order": "day-first"}),
        ("red;blue;red_score;blue_score\na;b;1,234;5", "line 2.*1,234", {"decimal_mark": ","}),
        ("winner,loser\nAnn,bo\nbo,ann", "line 3.*'ann'", {"letter_case": "same"}),
        (
            "game,player,win\n1,a,W\n1,b,L\n1,c,L",
            "line 2.*teams",
            {"column_overrides": [("team", "win")]},
        ),
        (
            "game,team,player,win,score\n1,x,a,W,9\n1,x,b,W,4\n1,y,c,L,2",
            "line 2.*different values of `score`",
            {"column_overrides": [("score", "")]},
        ),
        (
            "champ,loser\na,b",
            "line 1.*no player columns",
            {"column_overrides": [("winner", "champ")]},
        ),
    ],
)
def test_ambiguous_file_raises_with_line_number_unless_an_option_resolves_it(
    content, expected_error, options
):
    with pytest.raises(MalformedFileError, match=expected_error):
        read_csv_records(content)
    assert read_csv_games(content, **options)


@pytest.mark.parametrize(
    ("content", "expected_error"),
    [
        (VALID_CSV.encode("utf-16"), "UTF-8"),
        (VALID_CSV.replace("ann", "zoë").encode("cp1252"), "UTF-8"),
        (VALID_CSV.replace("ann", '"ann'), "line 2.*quotation mark"),
        ("home,away\na,b", "no result column"),
        ("date,date,winner,loser\n", "2 columns match the field `date`"),
        ("game,player,rank\n1,a,1\n,b,2", "line 3.*no game id"),
        ("date,winner,loser\n13/01/2026,a,b\n01/13/2026,a,b", "day and month is ambiguous"),
    ],
)
def test_unreadable_file_raises_with_reason(content, expected_error):
    with pytest.raises(MalformedFileError, match=expected_error):
        read_csv_records(content)


@pytest.mark.parametrize(
    ("row", "expected_error"),
    [
        ("2026-05-01,ann,bo,NA,NA", "no result"),
        ("2026-05-01,ann,bo,two,1", "`home_score`: 'two' is not a number"),
        ("2026-05-01,,bo,2,1", "no player"),
        ("2026-05-01,Lee, ann,bo,2,1", "more cells"),
        ("2026-05-01,1.83926E+19,bo,2,1", "rounded"),
        (",ann,bo,2,1", "no time"),
        ("46143,ann,bo,2,1", "not a date"),
        ("May 2026,ann,bo,2,1", "not a complete, valid date"),
        ("2026-13-01,ann,bo,2,1", "not a complete, valid date"),
        ("2026-05-01 10:00 EST,ann,bo,2,1", "zone"),
        ("30/11/72,ann,bo,2,1", "century of the year 72 is ambiguous"),
    ],
)
def test_invalid_row_is_reported_by_line_number_and_other_rows_are_read(row, expected_error):
    assert expected_error in read_csv_errors(VALID_CSV + row)[4]
    assert len(read_csv_records(VALID_CSV + row)) == 3


def test_invalid_participant_row_rejects_the_whole_game():
    content = "game,team,player,win\n1,x,a,W\n2,x,a,W\n1,x,b,?\n2,y,c,L\n1,y,c,L"
    assert read_csv_errors(content) == {
        2: "game '1': cannot determine the winner from the result '?'; "
        "all 3 rows of the game are skipped"
    }
    assert "more than one team" in read_csv_errors(content.replace("1,x,b,?", "1,z,b,W"))[2]
    assert (
        "every team is marked as a loser"
        in read_csv_errors(content.replace("2,x,a,W", "2,x,a,L"))[3]
    )


@pytest.mark.parametrize("placeholder", ["NULL", "#N/A", "-", "\\N"])
def test_placeholder_is_rejected_as_a_player_id_unless_escaped(placeholder):
    assert (
        "placeholder for a missing player" in read_csv_errors(f"winner,loser\nann,{placeholder}")[2]
    )
    [game] = read_csv_games(f"winner,loser\nann,'{placeholder}")
    assert game["teams"][1]["players"] == [placeholder]


def test_generated_ids_are_stable_on_append_and_distinct_across_rematches_and_files():
    def read_ids(rows, header="winner,loser"):
        return [game["id"] for game in read_csv_games("\n".join([header, *rows]))]

    assert read_ids(["a,b", "a,b"]) == read_ids(["a,b", "a,b", "c,d"])[:2]
    assert len({*read_ids(["a,b", "a,b"]), *read_ids(["c,d", "a,b"])}) == 4
    rows = [f"2026-01-0{day % 3 + 1},{day % 2},x" for day in range(20)]
    dated_ids = read_ids(rows, "date,winner,loser")
    assert len(set(dated_ids)) == 20
    assert read_ids(random.Random(0).sample(rows, 20), "date,winner,loser") == dated_ids


@pytest.mark.parametrize(
    ("header", "row", "expected_ids"),
    [
        ("winner,loser", "ann,bo", ["05bf03196d042cb3f60a-1", "7fc769c2e0f551ee88c0-1"]),
        (
            "date,home,away,home_score,away_score",
            "2026-03-14,ann,bo,2,1",
            ["0e407d0ca9415adc2f03-1", "0e407d0ca9415adc2f03-2"],
        ),
    ],
)
def test_generated_ids_equal_those_of_the_first_release(header, row, expected_ids):
    games = read_csv_games("\n".join([header, row, row]))
    assert [game["id"] for game in games] == expected_ids


@settings(max_examples=500)
@given(
    st.sampled_from([VALID_CSV, "game,team,player,win,time\n1,x,a,W,1 May 2026\n1,y,b,L,\n"]),
    st.integers(0, 80),
    st.text('",;\n\r\0 ./-:09eE²٣a', max_size=6),
)
def test_fuzzed_csv_yields_records_or_raises_bad_file(content, index, inserted):
    with contextlib.suppress(MalformedFileError):
        records = read_csv_records(content[:index] + inserted + content[index + 1 :])
        assert all(bool(record.value) != bool(record.error) for record in records)
