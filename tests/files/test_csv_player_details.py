"""Reading statistics, roles and bots from CSV, and writing them."""

import csv
import io

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.games import iter_simulated_games
from hnstream.files.csv_output import format_game_table
from hnstream.files.records import MalformedFileError
from hnstream.messages.decoding import convert_message, decode_message
from hnstream.messages.schema import Game, Team
from tests.support.csv_files import read_csv_errors, read_csv_games, read_csv_records

BOT_CSV = """game,team,player,win,kills,role,weight,party,quit
1,1,ann,W,3,tank,1,a,
1,1,Easy AI,W,9,medic,0.5,a,yes
1,1,bo,W,,,0.25,a,yes
1,2,easy ai,L,1,tank,,,
1,2,Easy AI,L,2,tank,,,
"""


def read_team_field(content, field, **options):
    """Return `field` of each team in the file's only game."""
    [game] = read_csv_games(content, **options)
    return [team.get(field) for team in game["teams"]]


def format_duel(column_name, first_cell, second_cell):
    return f"game\tplayer\twin\t{column_name}\n1\tann\tW\t{first_cell}\n1\tbo\tL\t{second_cell}\n"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("12", 12),
        ("-0.5", -0.5),
        ("1,234.5", 1234.5),
        ("1.234,5", 1234.5),
        ("12 345", 12345),
        ("50 %", 0.5),
        ("12,5%", 0.125),
        ("12.5k", 12500),
        ("12:34", 754),
        ("1:02:03.5", 3723.5),
        ("TRUE", 1),
        ("no", 0),
        *((text, None) for text in ["", "N/A", "-", r"\N", "#DIV/0!", "inf", "NaN"]),
    ],
)
def test_statistics_are_read_as_people_type_them(text, expected):
    stats = read_team_field(format_duel("Kills", text, 7), "stats", statistic_names=["kills"])
    assert stats == [None if expected is None else {"kills": [expected]}, {"kills": [7]}]


def test_invalid_statistic_rejects_its_game_and_names_the_column():
    errors = read_csv_errors(format_duel("Kills", "3/1", 7), statistic_names=["kills"])
    assert "`Kills`: '3/1' is not a number" in errors[2]


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        (format_duel("Kills", 1, 2), "kils", "--stat kils: .* the closest is `Kills`$"),
        (format_duel("Kills", 1, 2), "kills,deaths", "repeat --stat"),
        (format_duel("kills\tkills", "1\t1", "2\t2"), "kills", "2 columns have that name"),
        (format_duel("Map", "dust", "dust"), "map", "`Map` cannot be a statistic.*'dust'"),
        (format_duel("Gold", "1,234k", "2,345"), "gold", "give --decimal"),
        ("winner,loser,winner_aces\nann,bo,3", "aces", "`winner_aces`, `loser_aces`"),
    ],
)
def test_unusable_statistic_column_stops_the_file(content, name, message):
    with pytest.raises(MalformedFileError, match=message):
        read_csv_records(content, statistic_names=[name])


def test_closest_spelling_of_a_statistic_is_read():
    content = format_duel("Kills %\tKills", "10\t1", "20\t2")
    stats = read_team_field(content, "stats", statistic_names=["kills"])
    assert stats == [{"kills": [1]}, {"kills": [2]}]


def test_statistic_named_score_is_not_the_score_of_the_team():
    content = "game,team,player,win,score\n1,1,ann,W,5\n1,1,bo,W,6\n1,2,cy,L,7"
    with pytest.raises(MalformedFileError, match="--stat HEADER"):
        read_csv_records(content)
    assert read_team_field(content, "score", statistic_names=["score"]) == [None, None]


def test_row_per_game_matches_columns_to_players_by_number():
    content = (
        "red1,red2,blue1,blue2,result,red2_kills,red1_kills,kills_blue1,kills_blue2\n"
        "ann,bo,,cy,red,2,1,,4"
    )
    stats = read_team_field(content, "stats", statistic_names=["kills"])
    assert stats == [{"kills": [1, 2]}, {"kills": [4]}]


def test_row_per_game_splits_statistics_and_roles_like_players():
    header = "winner,loser,winner_kills,loser_kills,winner_hero,loser_hero\n"
    options = {"statistic_names": ["kills"], "bot_labels": ["AI"], "player_separator": "+"}
    [game] = read_csv_games(header + "ann+AI+bo,cy+di,1+2+3,,ryu+ken+,ken+ryu", **options)
    assert [(team.get("stats"), team["roles"], team.get("bots")) for team in game["teams"]] == [
        ({"kills": [1, 3]}, ["ryu", None], ["AI"]),
        (None, ["ken", "ryu"], None),
    ]
    errors = read_csv_errors(header + "ann+bo,cy,1,2,,", **options)
    assert "1 values for 2 players" in errors[2]


@pytest.mark.parametrize("name", ["Role", "hero", "champion", "position"])
def test_role_column_is_recognised(name):
    content = format_duel(name, "MID", "")
    assert read_team_field(content, "roles") == [["MID"], None]
    assert read_team_field(content, "roles", column_overrides=[("role", "")]) == [None, None]


def test_position_is_a_rank_if_it_has_numbers_and_otherwise_hides_no_rank():
    assert read_team_field("game,player,position\n1,ann,2\n1,bo,1", "rank") == [2, 1]
    content = "game,player,position,rank\n1,ann,1B,2\n1,bo,SS,1"
    assert read_team_field(content, "rank") == [2, 1]
    assert read_team_field(content, "roles") == [["1B"], ["SS"]]


def test_rank_that_contradicts_the_result_names_both_columns():
    content = format_duel("position", 2, 1)
    with pytest.raises(MalformedFileError, match="`position` contradicts the result in `win`"):
        read_csv_records(content)
    roles = read_team_field(content, "roles", column_overrides=[("role", "position")])
    assert roles == [["2"], ["1"]]


def test_repeated_player_suggests_the_bot_option():
    errors = read_csv_errors(BOT_CSV, letter_case="same")
    assert "'Easy AI' appears 3 times: if that is a bot, give --bot 'Easy AI'" in errors[2]


def test_bots_are_removed_from_every_per_player_field():
    [game] = read_csv_games(BOT_CSV, bot_labels=["Easy AI"], statistic_names=["kills"])
    assert game["teams"] == [
        {
            "players": ["ann", "bo"],
            "rank": 1,
            "weights": [1, 0.25],
            "parties": [["ann", "bo"]],
            "quit": ["bo"],
            "stats": {"kills": [3, None]},
            "roles": ["tank", None],
            "bots": ["Easy AI"],
        },
        {"players": [], "rank": 3, "bots": ["Easy AI", "Easy AI"]},
    ]


def test_bot_option_leaves_generated_ids_unchanged():
    content = "winner,loser\nann,AI"
    [as_player], [as_bot] = read_csv_games(content), read_csv_games(content, bot_labels=["AI"])
    assert as_bot["teams"][1]["bots"] == ["AI"]
    assert as_bot["id"] == as_player["id"]


def test_exported_games_are_read_back_unchanged():
    features = {"has_statistics": True, "has_roles": True, "has_bots": True}
    unusual_team = Team(["a", "b"], 1, stats={"K/D, %": [1e-7, None], "score": [-1.234, 2]})
    games = [
        *iter_simulated_games(30, 100, team_size=1, team_count=3, **features),
        *(
            msgspec.structs.replace(game, id=game.id + 100, time=game.time + 1e7)
            for game in iter_simulated_games(30, 100, **features)
        ),
        Game(200, [unusual_team, Team(rank=2, bots=["=1+1", "NULL"])], 1_790_000_000),
    ]
    expected = list(map(convert_message, games))
    for team in (*game.teams for game in expected):
        team.players = list(map(str, team.players))
        team.parties = [list(map(str, party)) for party in team.parties or ()]
    output = io.StringIO()
    csv.writer(output).writerows(format_game_table(lambda: expected))
    actual = [decode_message(record.value) for record in read_csv_records(output.getvalue())]
    for team in (*game.teams for game in actual):
        team.parties = team.parties or []
    assert [game.teams for game in actual] == [game.teams for game in expected]
    assert ",=1+1" not in output.getvalue()


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(st.text("019.,:%k-e+ ²", max_size=6), min_size=2, max_size=2))
def test_any_statistic_cells_give_a_valid_game_or_an_error(texts):
    try:
        [record] = read_csv_records(format_duel("x", *texts), statistic_names=["x"])
    except MalformedFileError:
        return
    assert record.error or decode_message(record.value)
