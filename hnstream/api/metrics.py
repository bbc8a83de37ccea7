"""Every Prometheus metric. A test compares this list with docs/operations.md."""

import asyncio
from collections.abc import Callable, Iterable
from operator import attrgetter
from typing import Any, NamedTuple, get_args

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from hnstream.api.backend import ApiBackend
from hnstream.messages.schema import RejectKind
from hnstream.rating.baseline import BaselineSummary
from hnstream.rating.scoring import compute_mean_score
from hnstream.runtime.health import PoolHealth
from hnstream.runtime.pool_runtime import PoolRuntime
from hnstream.runtime.scans import count_players
from hnstream.runtime.stalls import StallMonitor
from hnstream.runtime.statistics import RECENT_GAME_COUNT, Histogram, PoolStatistics


class _PoolSample(NamedTuple):
    """The inputs of one pool's metrics."""

    statistics: PoolStatistics
    health: PoolHealth
    player_count: int
    last_sequence: int
    pending_count: int
    pending_merge_count: int
    baseline: BaselineSummary | None
    ignored_options: list[str]
    uses_kafka: bool
    uses_redis: bool


class MetricDefinition(NamedTuple):
    name: str
    family: Any
    help_text: str
    read_value: Callable[[_PoolSample], Any]
    is_applicable: Callable[[_PoolSample], object] = lambda _: True


def _define_score(name: str, field: str, description: str) -> MetricDefinition:
    return MetricDefinition(
        name,
        GaugeMetricFamily,
        f"{description} over the last {RECENT_GAME_COUNT:,} games, predicted before each update.",
        lambda pool: compute_mean_score(pool.statistics.recent_scores.values, field),
    )


def _define_baseline(name: str, field: str, help_text: str) -> MetricDefinition:
    return MetricDefinition(
        name,
        GaugeMetricFamily,
        help_text,
        lambda pool: getattr(pool.baseline, field),
        lambda pool: pool.baseline,
    )


def _define_sink(
    name: str, family: Any, help_text: str, read_value: Callable[[_PoolSample, Any], Any]
) -> MetricDefinition:
    get_sink = attrgetter("health.sink")
    return MetricDefinition(
        name, family, help_text, lambda pool: read_value(pool, get_sink(pool)), get_sink
    )


_COUNTER, _GAUGE, _HISTOGRAM = CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
_IF_KAFKA, _IF_REDIS = attrgetter("uses_kafka"), attrgetter("uses_redis")

# fmt: off
METRIC_DEFINITIONS = [
    MetricDefinition("games_total", _COUNTER, "Games rated since the pool was opened.",
                     lambda pool: pool.statistics.game_count),
    MetricDefinition("pending_games", _GAUGE, "Compacted games whose change needs a rebuild.",
                     lambda pool: pool.pending_count),
    MetricDefinition("pending_merges", _GAUGE, "Merges and unmerges that need a rebuild.",
                     lambda pool: pool.pending_merge_count),
    MetricDefinition("duplicates_total", _COUNTER, "Messages that had already been accepted.",
                     lambda pool: pool.statistics.duplicate_count),
    MetricDefinition("skipped_total", _COUNTER, "Records for which the decoder gave no message.",
                     lambda pool: pool.statistics.skipped_count, _IF_KAFKA),
    MetricDefinition("players", _GAUGE, "Players with a rating.",
                     lambda pool: pool.player_count),
    MetricDefinition("freshness_seconds", _HISTOGRAM, "From a game's arrival until it is readable.",
                     lambda pool: pool.statistics.freshness),
    MetricDefinition("commit_seconds", _HISTOGRAM, "Time to make a batch durable.",
                     lambda pool: pool.statistics.commit_durations),
    MetricDefinition("publish_seconds", _HISTOGRAM, "Time to write new games' ratings to Redis.",
                     lambda pool: pool.statistics.publish_durations, _IF_REDIS),
    MetricDefinition("solve_seconds", _HISTOGRAM, "Time of a whole-history solve, with any refit.",
                     lambda pool: pool.statistics.solve_durations),
    MetricDefinition("solve_iterations_total", _COUNTER, "Conjugate-gradient iterations.",
                     lambda pool: pool.statistics.solve_iteration_count),
    MetricDefinition("refits_total", _COUNTER, "Refits that changed the settings.",
                     lambda pool: pool.statistics.refit_count),
    _define_score("prediction_accuracy", "accuracy", "Fraction of team pairs ordered correctly"),
    _define_score("prediction_log_loss", "log_loss", "Log loss"),
    _define_score("prediction_brier_score", "brier", "Brier score"),
    _define_baseline("baseline_games", "games", "Decided games that had a baseline_win."),
    _define_baseline("baseline_log_loss", "baseline_log_loss", "The baseline's log loss on those."),
    _define_baseline("baseline_accuracy", "baseline_accuracy", "The baseline's accuracy on those."),
    _define_baseline("baseline_gain", "gain", "The baseline's log loss minus hnstream's."),
    _define_baseline("baseline_gain_margin", "margin", "Half-width of the gain's 95% interval."),
    MetricDefinition("ignored_options", _GAUGE, "The owner's options that differ from the group's.",
                     lambda pool: len(pool.ignored_options)),
    MetricDefinition("kafka_lag", _GAUGE, "Offsets not yet read, as last measured.",
                     lambda pool: pool.health.total_lag, _IF_KAFKA),
    MetricDefinition("kafka_gap_timestamp_seconds", _GAUGE, "When a gap was last found, or 0.",
                     lambda pool: pool.statistics.last_gap_time, _IF_KAFKA),
    MetricDefinition("kafka_up", _GAUGE, "1 while the broker answers and the topic exists.",
                     lambda pool: "kafka" not in pool.health.errors, _IF_KAFKA),
    MetricDefinition("decoder_up", _GAUGE, "0 while the decoder raises an error that is retried.",
                     lambda pool: not pool.health.has_decoder_error, _IF_KAFKA),
    MetricDefinition("redis_up", _GAUGE, "1 while Redis accepts writes and holds every rating.",
                     lambda pool: "redis" not in pool.health.errors, _IF_REDIS),
    MetricDefinition("results_sequence", _GAUGE, "The sequence number of the latest result.",
                     lambda pool: pool.last_sequence),
    _define_sink("results_lag", _GAUGE, "Results not yet committed to the results topic.",
                 lambda pool, sink: sink.compute_lag(pool.last_sequence)),
    _define_sink("results_up", _GAUGE, "0 while results cannot be sent to the results topic.",
                 lambda _, sink: not sink.error),
    _define_sink("results_truncated_total", _COUNTER, "Results sent without their teams.",
                 lambda _, sink: sink.truncated_count),
]
# fmt: on


class _CollectedFamilies(Collector):
    def __init__(self, families: list[Metric]) -> None:
        self._families = families

    def collect(self) -> Iterable[Metric]:
        return self._families


async def render_metrics(backend: ApiBackend, stalls: StallMonitor) -> bytes:
    """Read the values on the event loop, and format them in a thread."""
    families = [
        definition.family(f"hnstream_{definition.name}", definition.help_text, labels=["pool"])
        for definition in METRIC_DEFINITIONS
    ]
    rejects = _COUNTER("hnstream_rejected_total", "Rejected records.", labels=["pool", "reason"])
    ignored = _COUNTER(
        "hnstream_ignored_fields_total",
        "Messages that were accepted without a field.",
        labels=["pool", "field"],
    )
    weights = _GAUGE(
        "hnstream_statistic_weight",
        "Rating points for being one standard deviation above other players in the statistic.",
        labels=["pool", "statistic"],
    )
    for runtime in list(backend.pools.values()):
        pool = await _sample_pool(runtime, backend)
        for definition, family in zip(METRIC_DEFINITIONS, families, strict=True):
            if definition.is_applicable(pool):
                _add_sample(family, [runtime.name], definition.read_value(pool))
        for kind in get_args(RejectKind):
            rejects.add_metric([runtime.name, kind], pool.statistics.reject_counts[kind])
        for field, count in pool.statistics.ignored_field_counts.items():
            ignored.add_metric([runtime.name, field], count)
        for statistic, weight in runtime.queries.compute_statistic_weights().items():
            weights.add_metric([runtime.name, statistic], weight)
        await asyncio.sleep(0)
    families += [rejects, ignored, weights, *_collect_states(backend), *_collect_stalls(stalls)]
    registry = CollectorRegistry()
    registry.register(_CollectedFamilies(families))
    ProcessCollector(registry=registry)
    return await asyncio.to_thread(generate_latest, registry)


def _collect_states(backend: ApiBackend) -> list[Metric]:
    """Unlike the other series of a pool, these exist while it is closed."""
    is_open = _GAUGE("hnstream_pool_open", "1 while this daemon serves the pool.", labels=["pool"])
    failures = _COUNTER(
        "hnstream_pool_failures_total",
        "Errors that closed the pool or kept it closed.",
        labels=["pool"],
    )
    for state in backend.list_pool_states():
        is_open.add_metric([state.name], state.is_open)
        failures.add_metric([state.name], state.failure_count)
    return [is_open, failures]


def _collect_stalls(stalls: StallMonitor) -> list[Metric]:
    delays = _HISTOGRAM("hnstream_event_loop_stall_seconds", "How late a periodic timer fired.")
    _add_sample(delays, [], stalls.durations)
    name = "hnstream_event_loop_max_stall_seconds"
    return [delays, _GAUGE(name, "The longest such delay since startup.", stalls.max_seconds)]


async def _sample_pool(runtime: PoolRuntime, backend: ApiBackend) -> _PoolSample:
    queries, statistics, ownership = runtime.queries, runtime.statistics, backend.ownership
    return _PoolSample(
        statistics=statistics,
        health=runtime.health,
        player_count=await count_players(queries),
        last_sequence=runtime.results.last_sequence,
        pending_count=len(queries.ledger.pending_game_ids),
        pending_merge_count=queries.pending_merge_count,
        baseline=statistics.baseline.compute_summary(),
        ignored_options=ownership.get_ignored_options(runtime.name) if ownership else [],
        uses_kafka=backend.get_topic(runtime.name) is not None,
        uses_redis=runtime.outbox is not None,
    )


def _add_sample(family: Any, labels: list[str], value: Histogram | float) -> None:
    if isinstance(value, Histogram):
        bounds = map(floatToGoString, value.BOUNDS_SECONDS)
        buckets = list(zip(bounds, value.counts.cumsum().tolist(), strict=True))
        family.add_metric(labels, buckets, value.total_seconds)
    else:
        family.add_metric(labels, value)
