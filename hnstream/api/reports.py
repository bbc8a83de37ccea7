"""Build the response that describes a pool's status."""

import math

import numpy as np

from hnstream.api import schemas
from hnstream.api.backend import ApiBackend
from hnstream.messages.times import format_time
from hnstream.rating.scoring import compute_calibration_bins, compute_mean_score
from hnstream.runtime.pool_runtime import PoolRuntime
from hnstream.runtime.scans import count_players


async def build_status(runtime: PoolRuntime, backend: ApiBackend) -> schemas.StatusResponse:
    queries, statistics, health = runtime.queries, runtime.statistics, runtime.health
    ledger, player_count = queries.ledger, await count_players(queries)
    scores, delays = statistics.recent_scores.values, statistics.recent_freshness.values
    median, p99 = np.percentile(delays, [50, 99]).tolist() if len(delays) else (None, None)
    latest_time, ownership = ledger.latest_game_time, backend.ownership
    last_sequence, results_topic = runtime.results.last_sequence, None
    if sink := health.sink:
        lag = sink.compute_lag(last_sequence)
        results_topic = schemas.ResultsTopicStatus(sink.topic, lag, sink.error)
    return schemas.StatusResponse(
        pool=runtime.name,
        games=ledger.active_game_count,
        players=player_count,
        compacted_game_count=ledger.prefix.game_count,
        pending=len(ledger.pending_game_ids),
        pending_merges=queries.pending_merge_count,
        latest_game_time=format_time(latest_time) if math.isfinite(latest_time) else None,
        converged=runtime.is_converged,
        settings=queries.settings.to_dict(),
        fixed_settings=sorted(queries.fixed_setting_names - {"model"}),
        modes=ledger.list_used_modes(),
        seasons={name: format_time(start_time) for name, start_time in ledger.seasons.items()},
        ended_seasons=list(queries.get_final_leaderboards()),
        owner=ownership.group.advertised_url if ownership else None,
        ignored_options=ownership.get_ignored_options(runtime.name) if ownership else [],
        topic=backend.get_topic(runtime.name),
        lag=health.total_lag,
        health_errors={str(name): message for name, message in health.errors.items()},
        duplicates=statistics.duplicate_count,
        rejected=statistics.reject_counts.total(),
        skipped=statistics.skipped_count,
        ignored_fields=dict(+statistics.ignored_field_counts),
        solves=int(statistics.solve_durations.counts.sum()),
        freshness_seconds=schemas.FreshnessSummary(median, p99),
        predictions=schemas.PredictionQuality(
            accuracy=compute_mean_score(scores, "accuracy"),
            log_loss=compute_mean_score(scores, "log_loss"),
            brier=compute_mean_score(scores, "brier"),
            calibration=compute_calibration_bins(scores),
        ),
        baseline=statistics.baseline.compute_summary(),
        last_sequence=last_sequence,
        results_topic=results_topic,
        statistic_weights=queries.compute_statistic_weights(),
    )
