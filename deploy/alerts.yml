# Prometheus rules. docs/runbook.md has a section for each alert. Adjust the thresholds.
groups:
  - name: nakadipy
    rules:
      - alert: NakadiNobodyConsuming
        # By subscription, because a spare consumer that waits for a slot is normal.
        # Over a range, because each new stream of a failing consumer looks well for a moment.
        expr: max by (subscription) (avg_over_time(nakadipy_consuming[5m])) < 0.25
        for: 5m
        labels:
          severity: page
        annotations:
          summary: No consumer of {{ $labels.subscription }} is consuming

      - alert: NakadiConsumerHindered
        # Over a range, because a stuck consumer changes state whenever it renews its stream.
        expr: >
          sum by (subscription, instance, client) (avg_over_time(
            nakadipy_state{state=~"connecting|retrying|commit_failing|slow_call|holding_back|stuck|failed"}[10m]
          )) > 0.5
        for: 5m
        labels:
          severity: page
        annotations:
          summary: "{{ $labels.instance }} is mostly not consuming; its /health/ready says why"

      - alert: NakadiConsumerBehind
        expr: max by (subscription, event_type) (max_over_time(nakadipy_lag_seconds[2m])) > 900
        for: 10m
        labels:
          severity: page
        annotations:
          summary: "{{ $labels.event_type }} is {{ $value | humanizeDuration }} behind"

      - alert: NakadiEventsSetAside
        expr: >
          sum by (subscription) (
            increase(nakadipy_skipped_events_total[15m])
            + increase(nakadipy_dead_lettered_events_total[15m])
          ) > 0
        labels:
          severity: ticket
        annotations:
          summary: Events of {{ $labels.subscription }} were skipped or dead-lettered

      - alert: NakadiEventsExpired
        # A loss is mostly found at a consumer's start, before its first scrape. `increase` misses
        # that, so the second part takes the series that are new and above zero.
        expr: >
          sum by (subscription) (
            increase(nakadipy_expired_events_total[15m]) > 0
            or (nakadipy_expired_events_total > 0 unless nakadipy_expired_events_total offset 15m)
          )
        labels:
          severity: page
        annotations:
          summary: Events of {{ $labels.subscription }} expired before they were read

      - alert: NakadiStreamsFailing
        expr: >
          sum by (subscription) (increase(
            nakadipy_disconnects_total{reason=~"commit_.*|hand_over_missed|connection_lost|silence|blocked"}[15m]
          )) > 5
        labels:
          severity: ticket
        annotations:
          summary: Streams of {{ $labels.subscription }} keep failing, so events are repeated

      - alert: NakadiConsumersGone
        # Silent again after an hour. Alert on your scrape job's `up` too.
        expr: >
          max by (subscription) (max_over_time(nakadipy_consuming{subscription!=""}[1h]))
          unless on (subscription) nakadipy_consuming
        for: 5m
        labels:
          severity: page
        annotations:
          summary: Every consumer of {{ $labels.subscription }} has disappeared
