# Run with: promtool test rules deploy/alerts.test.yaml
rule_files: [alerts.yaml]
tests:
  - name: no alert fires for a healthy pool, despite a short outage and an old offset gap
    interval: 1m
    input_series:
      - {series: 'up{job="hnstream"}', values: "1x99 0 1x20"}
      - {series: 'hnstream_kafka_up{pool="p"}', values: "1x99 0 1x20"}
      - {series: 'hnstream_redis_up{pool="p"}', values: "1x99 0 1x20"}
      - {series: 'hnstream_results_up{pool="p"}', values: "1x99 0 1x20"}
      - {series: 'hnstream_results_lag{pool="p"}', values: "9x98 99999 99999 9x20"}
      - {series: 'hnstream_kafka_lag{pool="p"}', values: "0x98 99999 99999 0x20"}
      - {series: 'hnstream_games_total{pool="p"}', values: "0+1000x120"}
      - {series: 'hnstream_rejected_total{pool="p",reason="invalid"}', values: "0+5x120"}
      - {series: 'hnstream_kafka_gap_timestamp_seconds{pool="p"}', values: "1x120"}
      - {series: 'hnstream_prediction_accuracy{pool="p"}', values: "0.55x120"}
      - {series: 'hnstream_pending_games{pool="p"}', values: "0x120"}
      - {series: 'hnstream_decoder_up{pool="p"}', values: "1x99 0 1x20"}
      - {series: 'hnstream_ignored_options{pool="p"}', values: "0x120"}
      - {series: 'hnstream_pool_open{pool="p",instance="owner"}', values: "1x98 0 0 1x20"}
      - {series: 'hnstream_pool_open{pool="p",instance="standby"}', values: "0x120"}
      - {series: 'hnstream_pool_failures_total{pool="p"}', values: "0x98 1 2x20"}
    promql_expr_test:
      - {expr: 'count(ALERTS{alertstate="firing"})', eval_time: 100m, exp_samples: []}
      - {expr: 'count(ALERTS{alertstate="firing"})', eval_time: 120m, exp_samples: []}

  - name: each failure fires its alert, including an offset gap detected before the first scrape
    interval: 1m
    input_series:
      - {series: 'up{job="hnstream"}', values: "0x45"}
      - {series: 'hnstream_kafka_up{pool="p"}', values: "0x45"}
      - {series: 'hnstream_redis_up{pool="p"}', values: "0x45"}
      - {series: 'hnstream_results_up{pool="p"}', values: "0x45"}
      - {series: 'hnstream_results_lag{pool="p"}', values: "20000x45"}
      - {series: 'hnstream_results_up{pool="slow"}', values: "1x45"}
      - {series: 'hnstream_results_lag{pool="slow"}', values: "20000x45"}
      - {series: 'hnstream_kafka_lag{pool="p"}', values: "20000x45"}
      - {series: 'hnstream_games_total{pool="p"}', values: "0+1000x45"}
      - {series: 'hnstream_rejected_total{pool="p",reason="invalid"}', values: "0+50x45"}
      - {series: 'hnstream_kafka_gap_timestamp_seconds{pool="p"}', values: "1x45"}
      - {series: 'hnstream_prediction_accuracy{pool="p"}', values: "0.4x45"}
      - {series: 'hnstream_pending_games{pool="p"}', values: "3x45"}
      - {series: 'hnstream_pending_merges{pool="merged"}', values: "1x45"}
      - {series: 'hnstream_decoder_up{pool="p"}', values: "0x45"}
      - {series: 'hnstream_ignored_options{pool="p"}', values: "1x45"}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 45m
        exp_samples:
          - {labels: '{alertname="HnstreamDown"}', value: 1}
          - {labels: '{alertname="HnstreamKafkaDown"}', value: 1}
          - {labels: '{alertname="HnstreamDecoderDown"}', value: 1}
          - {labels: '{alertname="HnstreamOptionsDiffer"}', value: 1}
          - {labels: '{alertname="HnstreamRedisBehind"}', value: 1}
          - {labels: '{alertname="HnstreamResultsDown"}', value: 1}
          - {labels: '{alertname="HnstreamResultsLagging"}', value: 1}
          - {labels: '{alertname="HnstreamTopicGap"}', value: 1}
          - {labels: '{alertname="HnstreamLagging"}', value: 1}
          - {labels: '{alertname="HnstreamManyRejects"}', value: 1}
          - {labels: '{alertname="HnstreamRebuildDue"}', value: 2}
          - {labels: '{alertname="HnstreamPredictionsPoor"}', value: 1}

  - name: a pool that is closed, keeps failing or gets no games fires an alert
    interval: 1m
    input_series:
      - {series: 'hnstream_pool_open{pool="closed",instance="a"}', values: "1x100 0x30"}
      - {series: 'hnstream_pool_open{pool="closed",instance="b"}', values: "0x130"}
      - {series: 'hnstream_pool_open{pool="flapping",instance="a"}', values: "1x130"}
      - {series: 'hnstream_pool_failures_total{pool="flapping",instance="a"}', values: "0+1x130"}
      - {series: 'hnstream_games_total{pool="silent"}', values: "0+1000x10 10000x120"}
      - {series: 'hnstream_games_total{pool="quiet"}', values: "0x60 1x70"}
    promql_expr_test:
      - expr: count by (alertname, pool) (ALERTS{alertstate="firing"})
        eval_time: 130m
        exp_samples:
          - {labels: '{alertname="HnstreamPoolClosed",pool="closed"}', value: 1}
          - {labels: '{alertname="HnstreamPoolFailing",pool="flapping"}', value: 1}
          - {labels: '{alertname="HnstreamNoGames",pool="silent"}', value: 1}
