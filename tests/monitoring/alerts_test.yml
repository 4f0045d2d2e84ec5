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

  - name: a healthy application does not hide another, and a spare source is no cause for alarm
    interval: 1m
    input_series:
      - {series: 'nakadipy_consuming{client="well"}', values: 1x30}
      - {series: 'nakadipy_streams_active_tasks{client="well"}', values: 1x30}
      - {series: 'nakadipy_streams{client="well/e",instance="a"}', values: 1x30}
      - {series: 'nakadipy_streams{client="well/e",instance="b"}', values: 0x30}
      - {series: 'nakadipy_streams_dropped_records_total{client="well",reason="late"}', values: 3x30}
      - {series: 'nakadipy_streams_clock_seconds{client="well",task="0_0"}', values: 0+60x30}
      - {series: 'nakadipy_streams_clock_held{client="well",task="0_0",held_by="x"}', values: 1x30}
      - {series: 'nakadipy_streams_clock_seconds{client="well",task="0_1"}', values: 5x30}
      - {series: 'nakadipy_consuming{client="ill"}', values: 0x30}
      - {series: 'nakadipy_streams{client="ill/e"}', values: 0x30}
      - {series: 'nakadipy_streams_active_tasks{client="gone"}', values: 1x5 stale}
      - {series: 'nakadipy_streams_dropped_records_total{client="ill",reason="late"}', values: _x20 1x10}
      - {series: 'nakadipy_streams_incomplete_restores_total{client="ill"}', values: _x20 1x10}
      - {series: 'nakadipy_streams_lost_commits_total{client="ill"}', values: 0+1x30}
      - {series: 'nakadipy_streams_lag_offsets{client="ill",topic="t"}', values: 200000x30}
      - {series: 'nakadipy_streams_clock_seconds{client="ill",task="0_0"}', values: 5x30}
      - {series: 'nakadipy_streams_clock_held{client="ill",task="0_0",held_by="x"}', values: 1x30}
      - {series: 'nakadipy_bridge_undone_resets_total{client="ill/e"}', values: 0x20 1x10}
      - {series: 'nakadipy_bridge_expiring_records_total{client="ill/e"}', values: 0x20 1x10}
      - {series: 'nakadipy_reverse_skipped_events_total{client="ill/out"}', values: 0x20 1x10}
      - {series: 'nakadipy_reverse_dead_lettered_events_total{client="ill/out"}', values: 0x30}
    promql_expr_test:
      - expr: count by (alertname, client) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="NakadiNobodyConsuming",client="ill"}', value: 1}
          - {labels: '{alertname="NakadiNobodyConsuming",client="ill/e"}', value: 1}
          - {labels: '{alertname="NakadiConsumersGone",client="gone"}', value: 1}
          - {labels: '{alertname="NakadiRecordsDropped",client="ill"}', value: 1}
          - {labels: '{alertname="NakadiStateIncomplete",client="ill"}', value: 1}
          - {labels: '{alertname="NakadiCommitsLost",client="ill"}', value: 1}
          - {labels: '{alertname="NakadiApplicationBehind",client="ill"}', value: 1}
          - {labels: '{alertname="NakadiClockHeld",client="ill"}', value: 1}
          - {labels: '{alertname="NakadiResetUndone",client="ill/e"}', value: 1}
          - {labels: '{alertname="NakadiRecordsExpiring",client="ill/e"}', value: 1}
          - {labels: '{alertname="NakadiEventsSetAside",client="ill/out"}', value: 1}
