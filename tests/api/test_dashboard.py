"""The dashboard and the API documentation page, in Chromium."""

import json
import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from harness.games import make_game, simulate_games
from harness.prometheus_server import PrometheusServer
from tests.support.team_details import make_detailed_games

# An id that must be escaped in both HTML and URLs.
HTML_ID = "<img src=x onerror=alert(1)>/?#"


@pytest.fixture(scope="module")
def browser():
    executable_path = shutil.which("chromium") or shutil.which("google-chrome")
    if not executable_path and not os.environ.get("CI"):
        pytest.skip("requires Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable_path)


@pytest.fixture
def page(browser):
    """A new page. An uncaught JavaScript error fails the test."""
    expect.set_options(timeout=30_000)
    page = browser.new_page()
    errors = []
    page.on("pageerror", lambda error: errors.append(error))
    yield page
    page.close()
    assert errors == []


def test_dashboard_shows_status_leaderboard_players_and_predictions(daemons, page):
    daemon = daemons.start("--tier=<i>=0")
    request_urls = []
    page.on("request", lambda request: request_urls.append(request.url))
    page.goto(daemon.url)
    expect(page.locator("#games b")).to_have_text("0")
    games = simulate_games(60, 1_200, team_size=2)
    latest_time = games[-1]["time"]
    games += [
        make_game({"players": [HTML_ID]}, str(opponent), time=latest_time, mode="<b>")
        for opponent in range(30)
    ]
    daemon.post_messages([*games, make_game("a", "a", id=HTML_ID)])
    daemon.wait_until_converged(1_230)
    expect(page.locator("#games b")).to_have_text("1,230")
    expect(page.locator("#accuracy b")).to_contain_text("%")
    expect(page.locator("#calibration circle")).to_have_count(10)
    expect(page.locator("#rejects li")).to_contain_text([f"game {HTML_ID}"])

    second_player = daemon.get("leaderboard")["places"][1]["player"]
    expect(page.locator("#health")).to_have_text("converged")
    page.locator("#leaderboard-entries tr").nth(1).click()
    expect(page.locator("#player-name")).to_have_text(f"Player {second_player}")
    expect(page.locator("#curve .band")).to_be_visible()
    expect(page.locator("#recent-games tr")).to_have_count(5)
    expect(page.locator("th.statistics")).to_be_hidden()

    page.fill("#search", "IMG")
    expect(page.locator("#leaderboard-entries .text")).to_have_text([HTML_ID, "<i>"])
    points = daemon.get("leaderboard?search=IMG")["places"][0]["points"]
    expect(page.locator("#leaderboard-entries td").nth(2)).to_have_text(str(points))
    expect(page.locator("#player-summary")).to_contain_text(f"{points} points · <i> · rating")
    expect(page.locator("#player-summary")).to_contain_text("30 games")
    expect(page.locator("#recent-games")).not_to_contain_text("\N{MINUS SIGN}0.0")
    expect(page.locator("main img")).to_have_count(0)

    page.check("#overall")
    expect(page.locator("#leaderboard-note")).to_contain_text(
        "1 eligible players, ordered by their ranks"
    )
    expect(page.locator("#leaderboard-entries .text")).to_have_text([HTML_ID, "<i>"])

    page.fill("[name=first-team]", "1, 2")
    page.fill("[name=second-team]", "3, 4")
    page.click("[name=predict]")
    win_probability = daemon.post("predict", {"teams": [[1, 2], [3, 4]]})["win"][0]
    expect(page.locator("#probabilities div").first).to_have_attribute(
        "title", f"{win_probability:.1%}"
    )
    page.click("[name=balance]")
    quality = daemon.post("balance", {"players": [1, 2, 3, 4]})["quality"]
    expect(page.locator("#prediction-summary")).to_contain_text(f"quality {quality:.2f}")

    assert all(url.startswith(daemon.url) for url in request_urls)
    daemon.stop()
    expect(page.locator("#health")).to_have_text("the daemon is unreachable")


def test_dashboard_shows_the_change_from_statistics(daemons, page):
    daemon, games = daemons.start(), make_detailed_games(300)
    for game_count in 150, 300:
        daemon.post_messages(games[:game_count])
        daemon.wait_until_converged(game_count)
    page.goto(daemon.url)
    best_player = daemon.get("leaderboard")["places"][0]["player"]
    changes = [game["stats_change"] for game in daemon.get(f"players/{best_player}")["games"][:5]]
    expect(page.locator("th.statistics")).to_be_visible()
    expect(page.locator("td.statistics")).to_contain_text([f"{abs(c):.1f}" for c in changes])


def test_dashboard_shows_baseline_comparison(daemons, page):
    daemon = daemons.start()
    page.goto(daemon.url)
    expect(page.locator("#games b")).to_have_text("0")
    expect(page.locator("#baseline")).to_be_hidden()
    daemon.post_messages([make_game("a", "b", baseline_win=[0.5, 0.5]) for _ in range(50)])
    expect(page.locator("#baseline")).to_contain_text("hnstream predicts better")
    expect(page.locator("#baseline")).to_contain_text("against 0.6931 over 50 games")


def test_dashboard_prompts_for_required_token(daemons, page):
    page.goto(daemons.start("--read-token=reader").url)
    page.fill("[name=token]", "reader")
    page.click("text=Sign in")
    expect(page.locator("#games b")).to_have_text("0")
    expect(page.locator("#sign-in")).to_be_hidden()


def test_api_documentation_page_lists_routes(daemons, page):
    page.goto(daemons.start().url + "/docs")
    expect(page.get_by_text("/v1/pools/{pool}/balance")).to_be_visible()


def test_cross_origin_page_cannot_write_or_read(daemons, page, tmp_path):
    daemon = daemons.start()
    script = """async ([url, body]) => {
        await fetch(url + "/games", {method: "POST", mode: "no-cors", body}).catch(() => {});
        return fetch(url).then((response) => response.text(), () => "blocked");
    }"""
    request_methods = []
    page.on("request", lambda request: request_methods.append(request.method))
    # Prometheus serves only as a web page on a different loopback port.
    with PrometheusServer(tmp_path / "other-origin", daemon.address) as other_origin:
        page.goto(f"http://{other_origin.address}/-/healthy")
        script_arguments = [daemon.url + "/v1/pools/games", json.dumps(make_game("a", "b"))]
        assert page.evaluate(script, script_arguments) == "blocked"
    assert "POST" in request_methods
    assert daemon.get_status()["games"] == 0
