"""`predict` with `roles` and `bots`."""

import pytest

from hnstream import Rater
from tests.support.factories import make_rater
from tests.support.team_details import make_detailed_games, make_predict_arguments


@pytest.mark.parametrize("model", ["live", "paper"])
def test_prediction_equals_that_of_the_online_update(model):
    games = make_detailed_games(435)  # No solve is due during the last 35.
    rater = make_rater(games[:400], model=model)
    games[410]["teams"][0] |= {"bots": ["unknown", ""]}
    games[411]["teams"][0] |= {"bots": [""]}
    for game in games[400:]:
        game["time"] = games[399]["time"]  # `predict` is as of the latest game.
        predicted = rater.predict(**make_predict_arguments(game))
        [expected] = rater.predict_and_add(game)
        assert predicted.strength == pytest.approx(expected.strength, abs=0.02), game
        assert predicted.win == pytest.approx(expected.win, abs=1e-3), game


def test_roles_and_bots_change_the_prediction():
    rater = make_rater(make_detailed_games(300))
    constants, _ = rater.read_stored_ratings([])
    plain = rater.predict([["p1"], ["p2"]]).strength
    with_role = rater.predict([["p1"], ["p2"]], roles=[["tank"], None]).strength
    assert abs(constants.role_strengths["tank"]) > 1
    assert with_role == pytest.approx([plain[0] + constants.role_strengths["tank"], plain[1]])
    bots = rater.predict([[], []], bots=[["hard"], ["unknown"]]).strength
    assert bots == pytest.approx([constants.bot_ratings["hard"], 1500])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"roles": ["tank", "healer"]}, "`roles` needs a list of labels for each team"),
        ({"roles": {"a": "tank"}}, "`roles` needs a list of labels for each team"),
        ({"roles": [["tank"]]}, "`roles` needs one list for each team: 1 for 2"),
        ({"roles": [None, ["x", "y"]]}, r"`roles\[1\]` needs one label for each player: 2 for 1"),
        ({"bots": [None, "easy"]}, "`bots` needs a list of labels for each team"),
        ({"bots": [[], [], ["easy"]]}, "`bots` needs one list for each team: 3 for 2"),
        ({"teams": [["a"], []], "bots": [["easy"], []]}, "each with a player or a bot"),
    ],
)
def test_invalid_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        Rater().predict(**{"teams": [["a"], ["b"]]} | arguments)
