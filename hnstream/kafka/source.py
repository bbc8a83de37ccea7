"""Feed a pool from its topic: fetch records, decode them and ingest them as batches."""

import asyncio
import itertools
import logging
import time

from aiokafka import AIOKafkaConsumer

from hnstream.kafka.append_times import AppendTimeEstimator
from hnstream.kafka.compat import set_fetch_wait
from hnstream.kafka.config import SourceConfig
from hnstream.kafka.consumers import (
    BUSY_FETCH_WAIT_SECONDS,
    REQUEST_TIMEOUT_SECONDS,
    STARTUP_TIMEOUT_SECONDS,
    ConsumerFactory,
    ReconnectError,
)
from hnstream.kafka.decoding import RecordDecoder
from hnstream.kafka.fetching import fetch_records
from hnstream.kafka.offsets import OffsetTracker
from hnstream.kafka.replay import TopicReplayer
from hnstream.runtime.health import PoolHealth
from hnstream.runtime.pipeline import IngestionPipeline
from hnstream.runtime.statistics import PoolStatistics
from hnstream.runtime.tasks import cancel_tasks
from hnstream.storage.journal import Journal

_POLL_SECONDS = 1.0
_POLLS_PER_RECREATION_CHECK = 5

log = logging.getLogger(__name__)


class KafkaSource:
    def __init__(
        self,
        config: SourceConfig,
        journal: Journal,
        pipeline: IngestionPipeline,
        health: PoolHealth,
        statistics: PoolStatistics,
    ) -> None:
        self._config, self._journal, self._pipeline = config, journal, pipeline
        self._health, self._statistics = health, statistics
        self._consumers = ConsumerFactory(config.broker, config.topics[journal.pool_name])
        self._append_times = AppendTimeEstimator()
        self.caught_up_time = 0.0
        """Every record that reached Kafka before this time has been ingested."""
        self.topic = self._consumers.topic
        self.replayer = TopicReplayer(
            self._consumers, config.decoder, journal, pipeline, health, statistics
        )
        health.report_error("kafka", "not connected yet")

    async def run(self) -> None:
        """Never returns. After a Kafka error it resumes from the journal's offsets."""
        tasks = list(map(asyncio.create_task, [self._consume_forever(), self.replayer.run()]))
        try:
            await asyncio.gather(*tasks)
        finally:
            await cancel_tasks(tasks)

    async def _consume_forever(self) -> None:
        while True:
            await self._consumers.run_consumer(self._consume_topic, self._health, "kafka")

    async def _consume_topic(self, consumer: AIOKafkaConsumer) -> None:
        offsets = OffsetTracker(consumer, self._consumers, self._journal, self._pipeline)
        async with asyncio.timeout(STARTUP_TIMEOUT_SECONDS):
            await offsets.seek_to_checkpoints(self._config.start)
        self._append_times.discard_observations()  # The topic may have been recreated.
        self._record_end_offsets(offsets)
        if self._health.clear_error("kafka"):
            log.info("reading the topic %s", self.topic)
        monitor = asyncio.create_task(self._monitor_topic(offsets))
        try:
            with RecordDecoder(
                consumer,
                self._config.decoder,
                self._health,
                "decoder",
                self._statistics,
                self.replayer.defer_record,
            ) as decoder:
                while not monitor.done():
                    await self._ingest_next_batch(consumer, offsets, decoder)
            monitor.result()
        finally:
            await cancel_tasks([monitor])

    async def _ingest_next_batch(
        self, consumer: AIOKafkaConsumer, offsets: OffsetTracker, decoder: RecordDecoder
    ) -> None:
        fetched, fetch_time = await fetch_records(consumer, _POLL_SECONDS), time.time()
        # An idle consumer's fetch covers every partition, so a long wait delays no record.
        set_fetch_wait(consumer, BUSY_FETCH_WAIT_SECONDS if fetched else _POLL_SECONDS)
        records = await offsets.select_new_records(fetched)
        decoded, record_count = await decoder.decode_records(records)
        if checkpoints := await offsets.build_checkpoints(records[:record_count]):
            append_times = self._append_times.estimate_times(decoded.records, fetch_time)
            request = decoded.build_request(append_times, checkpoints, is_replayed=False)
            await self._pipeline.ingest_batch(request)
            offsets.mark_committed(checkpoints)
            self._update_lag(offsets)

    async def _monitor_topic(self, offsets: OffsetTracker) -> None:
        """Raise if the broker is down, which a fetch does not distinguish from an idle topic."""
        for poll_count in itertools.count(1):
            await asyncio.sleep(_POLL_SECONDS)
            async with asyncio.timeout(REQUEST_TIMEOUT_SECONDS):
                await offsets.refresh_end_offsets()
                self._record_end_offsets(offsets)
                is_check_due = poll_count % _POLLS_PER_RECREATION_CHECK == 0
                if is_check_due and await offsets.detect_topic_recreation():
                    raise ReconnectError

    def _record_end_offsets(self, offsets: OffsetTracker) -> None:
        self._update_lag(offsets)
        self._append_times.record_end_offsets(offsets.end_offsets, time.time())

    def _update_lag(self, offsets: OffsetTracker) -> None:
        self._health.kafka_lag = offsets.compute_lag()
        if not self._health.kafka_lag:
            self.caught_up_time = offsets.end_offsets_time
