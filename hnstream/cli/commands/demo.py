import os
import socket
import sys
import tempfile
from pathlib import Path

import click
lazy import uvloop

from hnstream.api.config import ApiConfig
from hnstream.cli.options.address import parse_address
from hnstream.daemon.config import DaemonConfig
from hnstream.kafka.config import BrokerConfig, SourceConfig
from hnstream.rating.options import PoolOptions
lazy from hnstream.cli.demo_session import run_demo

_POOL_NAME = "hnstream-demo"
_TIERS = {"Bronze": 0, "Silver": 1400, "Gold": 1550, "Platinum": 1700, "Diamond": 1850}


@click.command("demo", context_settings={"show_default": True})
@click.option("--seconds", type=click.FloatRange(0), help="Stop after this long, not at Ctrl-C.")
@click.option("--players", type=click.IntRange(10), default=2_000)
@click.option("--rate", type=click.IntRange(1), default=200, help="Games per second.")
@click.option("--listen", metavar="HOST:PORT", help="[default: 127.0.0.1:8400, or any free port]")
@click.option(
    "--kafka", metavar="HOST:PORT", help=f"Send the games through the topic {_POOL_NAME}."
)
@click.option("--redis", metavar="URL", help=f"Publish the pool {_POOL_NAME} there.")
def start_demo(
    seconds: float | None,
    players: int,
    rate: int,
    listen: str | None,
    kafka: str | None,
    redis: str | None,
) -> None:
    """Run a daemon on simulated live games. Its journal is deleted afterwards."""
    api = ApiConfig(*parse_address(listen)) if listen else ApiConfig(port=_choose_port())
    source = (
        SourceConfig(BrokerConfig(kafka), {_POOL_NAME: _POOL_NAME}, "latest") if kafka else None
    )
    # Without a display, `webbrowser` would start a text browser over the demo.
    has_display = sys.platform == "darwin" or {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys()
    with tempfile.TemporaryDirectory(prefix="hnstream-demo-") as directory:
        config = DaemonConfig(
            Path(directory),
            api,
            pool_options=PoolOptions(tiers=_TIERS),
            source=source,
            redis_url=redis,
            replace_redis=True,
            default_pool_name=_POOL_NAME,
        )
        uvloop.run(run_demo(config, players, rate, seconds, bool(has_display) and seconds is None))


def _choose_port() -> int:
    """Return the default port if it is free, and otherwise 0, which selects any free port."""
    try:
        socket.create_server((ApiConfig.host, ApiConfig.port)).close()
    except OSError:
        return 0
    return ApiConfig.port
