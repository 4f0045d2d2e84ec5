rule_files: [../../deploy/alerts.yml]
tests:
  - name: a standby beside a working consumer is no cause for alarm
    interval: 1m
    input_series:
      - {series: 'nakadipy_consuming{subscription="s",instance="a"}', values: 1x30}
      - {series: 'nakadipy_consuming{subscription="s",instance="b"}', values: 0x30}
      - {series: 'nakadipy_state{subscription="s",instance="b",state="waiting_for_slot"}', values: 1x30}
      - {series: 'nakadipy_lag_seconds{subscription="s",event_type="e"}', values: 5x30}
      - {series: 'nakadipy_expired_events_total{subscription="s"}', values: 7x30}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 25m, exp_samples: []}

  - name: each fault sets off its alert
    interval: 1m
    input_series:
      - {series: 'nakadipy_consuming{subscription="s"}', values: 0x30}
      - {series: 'nakadipy_consuming{subscription="gone"}', values: 1x5 stale}
      - {series: 'nakadipy_state{subscription="s",state="retrying"}', values: 1x30}
      - {series: 'nakadipy_lag_seconds{subscription="s",event_type="e"}', values: 1000x30}
      - {series: 'nakadipy_skipped_events_total{subscription="s"}', values: 0x30}
      - {series: 'nakadipy_dead_lettered_events_total{subscription="s"}', values: 0x20 1x10}
      - {series: 'nakadipy_expired_events_total{subscription="s"}', values: 0x20 9x10}
      - {series: 'nakadipy_expired_events_total{subscription="new"}', values: _x20 9x10}
      - {series: 'nakadipy_disconnects_total{subscription="s",reason="commit_timeout"}', values: 0+1x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="NakadiNobodyConsuming"}', value: 1}
          - {labels: '{alertname="NakadiConsumerHindered"}', value: 1}
          - {labels: '{alertname="NakadiConsumerBehind"}', value: 1}
          - {labels: '{alertname="NakadiEventsSetAside"}', value: 1}
          - {labels: '{alertname="NakadiEventsExpired"}', value: 2}
          - {labels: '{alertname="NakadiStreamsFailing"}', value: 1}
          - {labels: '{alertname="NakadiConsumersGone"}', value: 1}
