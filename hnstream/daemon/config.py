"""A daemon's whole configuration, which `hnstream serve` builds from its options."""

import hashlib
import secrets
import socket
from dataclasses import dataclass, field
from pathlib import Path

from hnstream.api.config import ApiConfig
from hnstream.cluster.config import GroupConfig
from hnstream.kafka.config import SinkConfig, SourceConfig
from hnstream.messages.pool_names import DEFAULT_POOL_NAME
from hnstream.rating.options import PoolOptions
lazy from hnstream.cluster.shared_options import MemberOptions


@dataclass(frozen=True)
class DaemonConfig:
    data_directory: Path
    api: ApiConfig = field(default_factory=ApiConfig)
    pool_options: PoolOptions = field(default_factory=PoolOptions)
    source: SourceConfig | None = None
    sink: SinkConfig | None = None
    group: GroupConfig | None = None
    settings_version: int = 0
    """In a group, `pool_options` replace those that were recorded with a lower version."""
    redis_url: str | None = field(default=None, repr=False)
    replace_redis: bool = False
    default_pool_name: str = DEFAULT_POOL_NAME
    """The pool to create if there is no topic and no stored pool."""


def list_member_options(config: DaemonConfig) -> dict[str, MemberOptions]:
    """Return this member's options for each of its pools."""
    assert config.source
    connections = ["--decoder"] * bool(config.source.decoder) + ["--redis"] * bool(config.redis_url)
    options = {}
    for name, topic in config.source.topics.items():
        topics = [f"--topic {topic}"]
        topics += [f"--results-topic {config.sink.format_topic(name)}"] if config.sink else []
        options[name] = MemberOptions(
            config.settings_version, config.pool_options, topics + connections
        )
    return options


def generate_daemon_id(config: DaemonConfig) -> str:
    """A single daemon's id is stable across restarts, since the directory's lock makes it unique.

    A group member's is random, because its replacement may reuse the name of a host that is only
    paused.
    """
    if config.group:
        return secrets.token_hex(8)
    location = f"{socket.gethostname()} {config.data_directory.resolve()}"
    return hashlib.blake2b(location.encode(), digest_size=8).hexdigest()
