"""The options for connecting to Kafka, and for joining a group."""

import re
from typing import Any

import click

from hnstream.cli.options.decorators import EXISTING_FILE, combine_options, define_option
from hnstream.cluster.config import GroupConfig
from hnstream.kafka.config import BrokerConfig

broker_options = combine_options(
    define_option(
        "--kafka", metavar="HOST:PORT", help="Kafka's bootstrap servers, separated by commas."
    ),
    define_option(
        "--kafka-tls/--no-kafka-tls",
        default=None,
        help="Use TLS with the system's certificate authorities.  [default: with --kafka-username]",
    ),
    define_option("--kafka-ca-file", type=EXISTING_FILE, help="Use TLS with this authority."),
    define_option("--kafka-cert-file", type=EXISTING_FILE, help="The client certificate for TLS."),
    define_option("--kafka-key-file", type=EXISTING_FILE, help="That certificate's private key."),
    define_option("--kafka-username", help="Authenticate with SASL."),
    define_option("--kafka-password", help="The SASL password. Prefer HNSTREAM_KAFKA_PASSWORD."),
    define_option(
        "--kafka-sasl-mechanism",
        type=click.Choice(["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"]),
        default="PLAIN",
        show_default=True,
    ),
)

group_option = define_option("--group", help="Share the pools among the daemons with this name.")


def parse_broker(options: dict[str, Any]) -> BrokerConfig | None:
    if not (servers := options["kafka"]):
        return None
    if not all(server.rpartition(":")[2].isdecimal() for server in servers.split(",")):
        raise click.ClickException("--kafka takes HOST:PORT, or several separated by commas")
    if bool(options["kafka_username"]) != bool(options["kafka_password"]):
        raise click.ClickException("--kafka-username and --kafka-password must be given together")
    return BrokerConfig(
        bootstrap_servers=servers,
        tls=options["kafka_tls"],
        ca_file=options["kafka_ca_file"],
        cert_file=options["kafka_cert_file"],
        key_file=options["kafka_key_file"],
        sasl_mechanism=options["kafka_sasl_mechanism"],
        username=options["kafka_username"],
        password=options["kafka_password"],
    )


def parse_group(options: dict[str, Any], advertised_url: str = "") -> GroupConfig:
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,40}", options["group"] or ""):
        raise click.ClickException("--group takes up to 40 letters, digits, dashes and underscores")
    if not (broker := parse_broker(options)):
        raise click.ClickException("--group needs --kafka")
    return GroupConfig(options["group"], broker, advertised_url)
