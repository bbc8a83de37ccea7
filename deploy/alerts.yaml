groups:
  - name: hnstream
    rules:
      - alert: HnstreamDown
        expr: up{job="hnstream"} == 0
        for: 2m
        labels: {severity: page}
        annotations: {summary: "The daemon is down. If it exited with an error, its last log line gives the cause."}
      - alert: HnstreamPoolClosed
        # In a group, only the pool's owner exports 1.
        expr: max by (job, pool) (hnstream_pool_open) == 0
        for: 5m
        labels: {severity: page}
        annotations: {summary: "{{ $labels.pool }}: no daemon serves the pool. GET /readyz returns the cause."}
      - alert: HnstreamPoolFailing
        expr: increase(hnstream_pool_failures_total[15m]) > 3
        for: 10m
        labels: {severity: page}
        annotations: {summary: "{{ $labels.pool }}: the pool keeps failing on {{ $labels.instance }}. The daemon's log has the error."}
      - alert: HnstreamKafkaDown
        expr: hnstream_kafka_up == 0
        for: 2m
        labels: {severity: page}
        annotations: {summary: "{{ $labels.pool }}: the daemon cannot read games from Kafka. GET /readyz returns the error."}
      - alert: HnstreamDecoderDown
        expr: hnstream_decoder_up == 0
        for: 5m
        labels: {severity: page}
        annotations: {summary: "{{ $labels.pool }}: the custom decoder keeps raising a retryable error, so the topic is not being read. GET /readyz returns the error."}
      - alert: HnstreamRedisBehind
        expr: hnstream_redis_up == 0
        for: 5m
        labels: {severity: page}
        annotations: {summary: "{{ $labels.pool }}: the ratings in Redis are stale or missing. GET /readyz returns the error."}
      - alert: HnstreamResultsDown
        expr: hnstream_results_up == 0
        for: 5m
        labels: {severity: page}
        annotations: {summary: "{{ $labels.pool }}: results cannot be sent to the results topic, and wait in the journal. `hnstream status` gives the error."}
      - alert: HnstreamResultsLagging
        expr: min_over_time(hnstream_results_lag[5m]) > 10000 and hnstream_results_up == 1
        for: 5m
        labels: {severity: ticket}
        annotations: {summary: "{{ $labels.pool }}: the results topic is more than 10,000 results behind. Check CPU load and the broker's latency."}
      - alert: HnstreamTopicGap
        expr: hnstream_kafka_gap_timestamp_seconds > 0 and time() - hnstream_kafka_gap_timestamp_seconds < 3600
        labels: {severity: page}
        annotations: {summary: "{{ $labels.pool }}: Kafka deleted records before they were read, or the topic was recreated. `hnstream status` lists the missing offsets. Resend those games. An overlapping range is safe, because a duplicate counts once."}
      - alert: HnstreamLagging
        expr: min_over_time(hnstream_kafka_lag[5m]) > 10000
        for: 5m
        labels: {severity: ticket}
        annotations: {summary: "{{ $labels.pool }}: Kafka lag is above 10,000 records, so games are arriving faster than they are rated. Check CPU load and disk latency."}
      - alert: HnstreamNoGames
        expr: sum by (job, pool) (increase(hnstream_games_total[15m])) == 0
        for: 100m
        labels: {severity: ticket}
        annotations: {summary: "{{ $labels.pool }}: no game has been rated for about two hours. Check the producers. If the pool is unused, run `hnstream delete-pool`."}
      - alert: HnstreamOptionsDiffer
        expr: hnstream_ignored_options > 0
        for: 30m
        labels: {severity: ticket}
        annotations: {summary: "{{ $labels.pool }}: {{ $labels.instance }} was started with other options than its group uses. `hnstream status` lists them. Correct them, or increase --settings-version."}
      - alert: HnstreamManyRejects
        expr: sum by (pool) (rate(hnstream_rejected_total[10m])) > 0.01 * sum by (pool) (rate(hnstream_games_total[10m]))
        for: 10m
        labels: {severity: ticket}
        annotations: {summary: "{{ $labels.pool }}: the reject rate is above 1% of the game rate. `hnstream status` lists the latest rejects, and hnstream_rejected_total counts them by reason."}
      - alert: HnstreamRebuildDue
        expr: hnstream_pending_games > 0 or hnstream_pending_merges > 0
        for: 30m
        labels: {severity: ticket}
        annotations: {summary: "{{ $labels.pool }}: a void, correction or merge is not in the ratings, because its games are compacted. Stop the daemon and run `hnstream rebuild`."}
      - alert: HnstreamPredictionsPoor
        expr: hnstream_prediction_accuracy < 0.48 and hnstream_games_total > 5000
        for: 30m
        labels: {severity: ticket}
        annotations: {summary: "{{ $labels.pool }}: prediction accuracy is below 0.48, which is worse than random guessing. Check whether a producer has changed its messages."}
