"""The body of `hnstream demo`: simulated games feed a real daemon, which is shown live."""

import asyncio
import math
import time
import webbrowser
from itertools import chain, islice, repeat

import msgspec
import numpy as np
from rich.console import Console, Group
from rich.live import Live
from rich.table import Table

from hnstream.analysis.simulator import LadderSimulator
from hnstream.api.client import DaemonClient
from hnstream.api.reports import build_status
from hnstream.cli.output import format_statistic_weights
from hnstream.daemon.config import DaemonConfig
from hnstream.daemon.server import run_until_signal, start_daemon
from hnstream.daemon.supervisor import PoolSupervisor
from hnstream.errors import FatalError
from hnstream.kafka.producer import TopicProducer

_TICK_SECONDS = 0.1
_GAMES_PER_SIMULATION = 200_000
_LOG_INTERVAL_SECONDS = 2.0
_READY_TIMEOUT_SECONDS = 15.0


async def run_demo(
    config: DaemonConfig,
    player_count: int,
    games_per_second: int,
    duration_seconds: float | None,
    open_browser: bool,
) -> None:
    console, pool_name = Console(highlight=False), config.default_pool_name
    async with start_daemon(config) as (supervisor, url):
        console.print(
            f"The dashboard is at [bold]{url}[/]\nA first start takes a while to compile."
        )
        if open_browser and console.is_terminal:
            webbrowser.open(url)
        source = config.source
        sender = (
            TopicProducer(source.broker, pool_name)
            if source
            else DaemonClient(url, pool_name, None)
        )
        async with sender:
            await sender.send_records([])  # This creates the topic, if the broker allows it.
            simulator = LadderSimulator(
                player_count, has_statistics=True, has_roles=True, has_bots=True
            )
            demo = _DemoSession(supervisor, pool_name, simulator, console)
            feed = demo.feed_games(sender, games_per_second, duration_seconds)
            await run_until_signal(supervisor.watch_for_failure(), feed)
        if pool_name in supervisor.pools:
            console.print(await demo.render_screen())


class _DemoSession:
    def __init__(
        self,
        supervisor: PoolSupervisor,
        pool_name: str,
        simulator: LadderSimulator,
        console: Console,
    ) -> None:
        self._supervisor, self._pool_name = supervisor, pool_name
        self._simulator, self._console = simulator, console

    async def feed_games(
        self, sender: TopicProducer | DaemonClient, rate: int, duration_seconds: float | None
    ) -> None:
        await self._wait_until_ready()
        start_time = last_log_time = time.monotonic()
        end_time = start_time + (math.inf if duration_seconds is None else duration_seconds)
        simulations = map(self._simulator.generate_games, repeat(_GAMES_PER_SIMULATION))
        games, sent_count = chain.from_iterable(simulations), 0
        with Live(console=self._console, transient=True, auto_refresh=False) as display:
            while (now := time.monotonic()) < end_time:
                chunk = list(islice(games, min(int((now - start_time) * rate) - sent_count, rate)))
                for game in chunk:
                    game.id, game.time = sent_count, None
                    sent_count += 1
                await sender.send_records(list(map(msgspec.json.encode, chunk)))
                if self._console.is_terminal:
                    display.update(await self.render_screen(), refresh=True)
                elif now > last_log_time + _LOG_INTERVAL_SECONDS:
                    last_log_time = now
                    self._console.print(await self._format_summary(), soft_wrap=True)
                await asyncio.sleep(_TICK_SECONDS)

    async def render_screen(self) -> Group:
        queries = self._supervisor.pools[self._pool_name].queries
        leaderboard, true_skills = (
            await queries.build_leaderboard(),
            self._simulator.get_true_skills(),
        )
        table = Table("#", "player", "rating", "sigma", "games", "true skill", box=None)
        for entry in queries.read_page(leaderboard, offset=0, limit=10):
            values = entry.rating, entry.sigma, entry.games, true_skills[int(entry.player)]
            table.add_row(str(entry.rank), entry.player, *(f"{value:.0f}" for value in values))
        footer = ""
        if len(rows := leaderboard.rows) > 2:
            player_ids = list(map(int, queries.ledger.players.get_ids(rows["player"].tolist())))
            correlation = np.corrcoef(rows["rating"], true_skills[player_ids])[0, 1]
            footer = f"Correlation of ratings with true skills: {correlation:.2f}"
        if weights := format_statistic_weights(queries.compute_statistic_weights()):
            footer += "\nLearned weights: " + ", ".join(map(" ".join, weights))
        return Group(await self._format_summary(), "", table, "", footer)

    async def _wait_until_ready(self) -> None:
        await self._supervisor.wait_until_loaded()
        deadline = time.monotonic() + _READY_TIMEOUT_SECONDS
        while errors := self._supervisor.list_errors():
            if time.monotonic() > deadline:
                raise FatalError("; ".join(errors))
            await asyncio.sleep(_TICK_SECONDS)

    async def _format_summary(self) -> str:
        status = await build_status(self._supervisor.pools[self._pool_name], self._supervisor)
        accuracy, log_loss = status.predictions.accuracy, status.predictions.log_loss
        return (
            f"[bold]{status.games:,}[/] games, [bold]{status.players:,}[/] players, "
            f"accuracy [bold]{accuracy:.1%}[/], log loss [bold]{log_loss:.3f}[/], "
            f"p99 freshness [bold]{1000 * (status.freshness_seconds.p99 or 0):.0f}[/] ms"
        )
