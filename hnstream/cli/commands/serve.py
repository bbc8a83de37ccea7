import dataclasses
import socket
from contextlib import suppress
from typing import Any

import click
lazy import uvloop

from hnstream.api.config import ApiConfig
from hnstream.cli.options.address import parse_address
from hnstream.cli.options.decorators import define_option
from hnstream.cli.options.formats import topic_decoder_option
from hnstream.cli.options.kafka import broker_options, group_option, parse_broker, parse_group
from hnstream.cli.options.pool import data_directory_option, parse_pool_options, pool_options
from hnstream.cluster.config import GroupConfig
from hnstream.daemon.config import DaemonConfig
from hnstream.kafka.config import SinkConfig, SourceConfig, StartPosition
from hnstream.messages.pool_names import DEFAULT_POOL_NAME, POOL_NAME_PATTERN, POOL_NAME_RULE
from hnstream.messages.times import parse_time
lazy from hnstream.cluster.topics import ChangelogTopics
lazy from hnstream.daemon.logs import configure_logging
lazy from hnstream.daemon.server import run_daemon


@click.command("serve")
@data_directory_option
@define_option(
    "--listen", metavar="HOST:PORT", default=f"{ApiConfig.host}:{ApiConfig.port}", show_default=True
)
@define_option("--read-token", help="Allows HTTP reads. Off loopback, a token must be set.")
@define_option("--write-token", help="Allows HTTP writes and reads.")
@define_option(
    "--redis",
    metavar="URL",
    help="Publish to redis://HOST:PORT/DB, or rediss://, redis+cluster://, redis+sentinel://.",
)
@define_option(
    "--replace-redis", is_flag=True, help="Overwrite ratings from another data directory."
)
@define_option(
    "--topic",
    metavar="TOPIC[=POOL]",
    multiple=True,
    help=f"A topic to read. Repeat it for more pools.  [default: {DEFAULT_POOL_NAME}]",
)
@define_option("--no-topic", is_flag=True, help="Read no topic: --kafka is for --results-topic.")
@define_option(
    "--results-topic",
    metavar="TOPIC",
    help="Send every result to this topic. {pool} is replaced by the pool's name.",
)
@define_option(
    "--start",
    metavar="earliest|latest|TIME",
    default="earliest",
    show_default=True,
    help="Where a new pool starts in its topic.",
)
@define_option(
    "--mode-weight",
    metavar="MODE=WEIGHT",
    multiple=True,
    help="A mode's weight in the overall leaderboard. Repeat it for more modes.  [default: 1]",
)
@group_option
@define_option(
    "--advertise",
    metavar="HOST:PORT",
    help="Where the group's other daemons reach this one.  [default: --listen, or the host's name]",
)
@define_option(
    "--settings-version",
    type=click.IntRange(0, 2**62),
    default=0,
    show_default=True,
    help="Increase it to change the options that a group's pools are rated with.",
)
@topic_decoder_option
@broker_options
@pool_options
def serve_pools(**options: Any) -> None:
    """Run the daemon. With no --kafka and no --redis, it uses only HTTP.

    Every option is also an environment variable (--data-dir is HNSTREAM_DATA_DIR) and a key of
    the --config file.
    """
    source = _parse_source(options)
    api = ApiConfig(
        *parse_address(options["listen"]), options["read_token"], options["write_token"]
    )
    mode_weights = dict(map(_parse_mode_weight, options["mode_weight"]))
    config = DaemonConfig(
        data_directory=options["data_dir"],
        api=api,
        pool_options=dataclasses.replace(parse_pool_options(options), mode_weights=mode_weights),
        source=source,
        sink=_parse_sink(options, source),
        group=_parse_membership(options, api) if options["group"] else None,
        settings_version=options["settings_version"],
        redis_url=options["redis"],
        replace_redis=options["replace_redis"],
    )
    configure_logging()
    uvloop.run(run_daemon(config))


def _parse_source(options: dict[str, Any]) -> SourceConfig | None:
    broker, start = parse_broker(options), _parse_start(options["start"])
    if options["no_topic"]:
        for name in "topic", "decoder", "group":
            if options[name]:
                raise click.ClickException(f"--{name} cannot be used with --no-topic")
        return None
    if broker:
        topics = _parse_topics(options["topic"] or [DEFAULT_POOL_NAME])
        return SourceConfig(broker, topics, start, options["decoder"])
    for name in "topic", "decoder":
        if options[name]:
            raise click.ClickException(f"--{name} needs --kafka")
    return None


def _parse_sink(options: dict[str, Any], source: SourceConfig | None) -> SinkConfig | None:
    if not (template := options["results_topic"]):
        return None
    if not (broker := parse_broker(options)):
        raise click.ClickException("--results-topic needs --kafka")
    topics = source.topics if source else {}
    reserved_topics = set(topics.values())
    if group_name := options["group"]:
        reserved_topics |= {*ChangelogTopics.for_pool(group_name, name) for name in topics}
    sink = SinkConfig(broker, template, frozenset(reserved_topics))
    for pool_name in topics or [DEFAULT_POOL_NAME]:
        if conflict := sink.find_conflict(pool_name):
            raise click.ClickException(f"--results-topic: {conflict}")
    return sink


def _parse_membership(options: dict[str, Any], api: ApiConfig) -> GroupConfig:
    host, port = api.host, api.port
    if advertised := options["advertise"]:
        host, port = parse_address(advertised.removeprefix("http://"), "--advertise")
    host = socket.gethostname() if host in ("0.0.0.0", "::") else host
    return parse_group(
        options, f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    )


def _parse_topics(values: list[str]) -> dict[str, str]:
    """Return the topic of each pool."""
    topics: dict[str, str] = {}
    for text in ",".join(values).split(","):
        topic, _, pool_name = text.strip().partition("=")
        pool_name = pool_name or topic
        if not all(map(POOL_NAME_PATTERN.fullmatch, (topic, pool_name))):
            raise click.ClickException(f"--topic {text!r}: a name is {POOL_NAME_RULE}")
        if topics.setdefault(pool_name, topic) != topic:
            raise click.ClickException(f"--topic gives the pool {pool_name} two topics")
    return topics


def _parse_mode_weight(text: str) -> tuple[str, float]:
    mode, _, weight = text.rpartition("=")
    with suppress(ValueError):
        if mode.strip() and 0 <= float(weight) <= 1e9:
            return mode.strip(), float(weight)
    raise click.ClickException(f"--mode-weight takes MODE=WEIGHT, such as ctf=2, not {text!r}")


def _parse_start(text: str) -> StartPosition:
    if text == "earliest":
        return "earliest"
    try:
        return "latest" if text == "latest" else parse_time(text)
    except ValueError as error:
        raise click.ClickException(f"--start takes earliest, latest or a time: {error}") from None
