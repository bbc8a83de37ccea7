"""How to reach Kafka, what to read from it, and where to send results."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal
lazy import ssl

lazy from aiokafka.helpers import create_ssl_context

from hnstream.errors import FatalError
from hnstream.messages.custom_decoder import CustomDecoder

type StartPosition = Literal["earliest", "latest"] | float
"""Where a new pool starts in its topic. A number is a time in epoch seconds."""

NATIVE_FORMAT_HEADER = "hnstream-format", b"json"
"""A record with this header is a JSON message, and bypasses any custom decoder."""


@dataclass(frozen=True)
class BrokerConfig:
    bootstrap_servers: str
    tls: bool | None = None
    """If None, TLS is used with a `username`. A `ca_file` or `cert_file` always enables it."""
    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None
    sasl_mechanism: str = "PLAIN"
    username: str | None = None
    password: str | None = field(default=None, repr=False)

    def build_client_options(self) -> dict[str, Any]:
        """Return the keyword arguments for an aiokafka client. Raises FatalError."""
        uses_tls = (
            (self.username if self.tls is None else self.tls) or self.ca_file or self.cert_file
        )
        files = {"cafile": self.ca_file, "certfile": self.cert_file, "keyfile": self.key_file}
        try:
            ssl_context = create_ssl_context(**files) if uses_tls else None
        except OSError as error:
            raise FatalError(f"cannot load the TLS files for Kafka: {error}") from None
        if ssl_context:
            # Python's RFC 5280 profile checks refuse a CA from `openssl req -new -x509`, which
            # other Kafka clients accept. The chain and the host name are still verified.
            ssl_context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        transport = "SSL" if uses_tls else "PLAINTEXT"
        return {
            "bootstrap_servers": self.bootstrap_servers,
            "client_id": "hnstream",
            "security_protocol": f"SASL_{transport}" if self.username else transport,
            "ssl_context": ssl_context,
            "sasl_mechanism": self.sasl_mechanism,
            "sasl_plain_username": self.username,
            "sasl_plain_password": self.password,
        }


@dataclass(frozen=True)
class SourceConfig:
    broker: BrokerConfig
    topics: dict[str, str]
    """By pool name, the topic that feeds it."""
    start: StartPosition = "earliest"
    decoder: CustomDecoder | None = None


@dataclass(frozen=True)
class SinkConfig:
    broker: BrokerConfig
    topic_template: str
    reserved_topics: frozenset[str] = frozenset()
    """The topics that the daemon reads."""

    def format_topic(self, pool_name: str) -> str:
        return self.topic_template.replace("{pool}", pool_name)

    def find_conflict(self, pool_name: str) -> str | None:
        """Return why the pool cannot use its results topic, or None if it can."""
        topic = self.format_topic(pool_name)
        if not re.fullmatch(r"(?!\.\.?$)[A-Za-z0-9._-]{1,249}", topic):
            return (
                f"{topic!r} is not a topic name: use up to 249 letters, digits, dots, dashes and "
                "underscores, and {pool} for the pool's name"
            )
        if topic in self.reserved_topics:
            return f"the daemon reads the topic {topic}, so it cannot also send results there"
        return None
