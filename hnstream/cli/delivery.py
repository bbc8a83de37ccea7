"""Send a file's messages to a Kafka topic or to a daemon, for `send` and `seed`."""

from typing import Any
lazy import asyncio

import click

from hnstream.cli.input_file import InputFile
from hnstream.cli.options.decorators import combine_options, define_option
from hnstream.cli.options.kafka import broker_options, parse_broker
from hnstream.cli.remote import daemon_options
from hnstream.kafka.config import BrokerConfig
from hnstream.messages.pool_names import DEFAULT_POOL_NAME
from hnstream.messages.schema import Game
lazy from hnstream.api.client import DaemonClient
lazy from hnstream.kafka.producer import TopicProducer

destination_options = combine_options(
    daemon_options,
    define_option("--topic", help=f"The topic to write to.  [default: {DEFAULT_POOL_NAME}]"),
    broker_options,
)


def deliver_file(input_file: InputFile, options: dict[str, Any]) -> None:
    broker = parse_broker(options)
    if bool(broker) == bool(options["url"]):
        raise click.UsageError("give either --kafka or --url")
    if broker:
        asyncio.run(_send_to_kafka(input_file, broker, options["topic"] or DEFAULT_POOL_NAME))
    else:
        asyncio.run(_send_to_daemon(input_file, options))
    input_file.raise_if_rejected()


async def _send_to_kafka(input_file: InputFile, broker: BrokerConfig, topic: str) -> None:
    async with TopicProducer(broker, topic) as producer:
        for chunk in input_file.read_valid_chunks():
            games, operations = list[bytes](), list[bytes]()
            for record, message in chunk:
                (games if isinstance(message, Game) else operations).append(record.value)
            await producer.send_records(games)
            # A void and its unvoid have the same timestamp, so only one partition orders them.
            await producer.send_records(operations, keep_order=True)
    click.echo(f"Sent {input_file.record_count - input_file.rejected_count:,} messages to {topic}.")


async def _send_to_daemon(input_file: InputFile, options: dict[str, Any]) -> None:
    accepted_count = duplicate_count = 0
    async with DaemonClient(options["url"], options["pool"], options["token"]) as client:
        for chunk in input_file.read_valid_chunks():
            records = [record for record, _ in chunk]
            response = await client.send_records([record.value for record in records])
            accepted_count += response["accepted"]
            duplicate_count += response["duplicates"]
            for reject in response["rejected"]:
                input_file.reject_record(records[reject["index"]], reject["reason"])
    click.echo(
        f"The pool {client.pool_name} accepted {accepted_count:,} messages, "
        f"and ignored {duplicate_count:,} duplicates."
    )
