# Prometheus rules. docs/runbook.md has a section for each alert. Adjust the thresholds.
# Stream applications, their sources and reverse bridges have an empty `subscription`. They are
# told apart by `job` and `client`, so scrape all instances of one application as one job.
groups:
  - name: nakadipy
    rules:
      - alert: NakadiNobodyConsuming
        # By subscription, because a spare consumer that waits for a slot is normal.
        # The last part is for an application's source, on which no instance has a stream.
        # Over a range, because each new stream of a failing consumer looks well for a moment.
        expr: >
          max by (subscription) (avg_over_time(nakadipy_consuming{subscription!=""}[5m])) < 0.25
          or max by (job, client) (avg_over_time(nakadipy_consuming{subscription=""}[5m])) < 0.25
          or max by (job, client) (avg_over_time(nakadipy_streams{client=~".+/.+"}[5m])) < 0.25
        for: 5m
        labels:
          severity: page
        annotations:
          summary: No consumer of {{ or $labels.subscription $labels.client }} is consuming

      - alert: NakadiConsumerHindered
        # Over a range, because a stuck consumer changes state whenever it renews its stream.
        expr: >
          sum by (subscription, instance, client) (avg_over_time(
            nakadipy_state{state=~"connecting|waiting_for_kafka|retrying|commit_failing|slow_call|holding_back|stuck|failed"}[10m]
          )) > 0.5
        for: 5m
        labels:
          severity: page
        annotations:
          summary: "{{ $labels.instance }} is mostly not consuming; its /health/ready says why"

      - alert: NakadiConsumerBehind
        expr: >
          max by (subscription, event_type) (max_over_time(nakadipy_lag_seconds{subscription!=""}[2m])) > 900
          or max by (job, client, event_type) (max_over_time(nakadipy_lag_seconds{subscription=""}[2m])) > 900
        for: 10m
        labels:
          severity: page
        annotations:
          summary: "{{ $labels.event_type }} is {{ $value | humanizeDuration }} behind"

      - alert: NakadiEventsSetAside
        expr: >
          sum by (subscription, job, client) (
            increase(nakadipy_skipped_events_total[15m])
            + increase(nakadipy_dead_lettered_events_total[15m])
            or increase(nakadipy_reverse_skipped_events_total[15m])
            + increase(nakadipy_reverse_dead_lettered_events_total[15m])
          ) > 0
        labels:
          severity: ticket
        annotations:
          summary: Events of {{ or $labels.subscription $labels.client }} were skipped or dead-lettered

      - alert: NakadiEventsExpired
        # A loss is mostly found at a consumer's start, before its first scrape. `increase` misses
        # that, so the second part takes the series that are new and above zero.
        expr: >
          sum by (subscription, job, client) (
            increase(nakadipy_expired_events_total[15m]) > 0
            or (nakadipy_expired_events_total > 0 unless nakadipy_expired_events_total offset 15m)
          )
        labels:
          severity: page
        annotations:
          summary: Events of {{ or $labels.subscription $labels.client }} expired before they were read

      - alert: NakadiStreamsFailing
        expr: >
          sum by (subscription, job, client) (increase(
            nakadipy_disconnects_total{reason=~"commit_.*|hand_over_missed|connection_lost|silence|blocked"}[15m]
          )) > 5
        labels:
          severity: ticket
        annotations:
          summary: Streams of {{ or $labels.subscription $labels.client }} keep failing, so events are repeated

      - alert: NakadiConsumersGone
        # Silent again after an hour. Alert on your scrape job's `up` too.
        expr: >
          max by (subscription) (max_over_time(nakadipy_consuming{subscription!=""}[1h]))
          unless on (subscription) nakadipy_consuming
          or max by (job, client) (max_over_time(nakadipy_streams_active_tasks[1h]))
          unless on (job, client) nakadipy_streams_active_tasks
        for: 5m
        labels:
          severity: page
        annotations:
          summary: Every consumer of {{ or $labels.subscription $labels.client }} has disappeared

      - alert: NakadiRecordsDropped
        # A reason's series begins with its first drop, which `increase` alone would miss.
        expr: >
          sum by (job, client, reason) (
            increase(nakadipy_streams_dropped_records_total[15m]) > 0
            or (nakadipy_streams_dropped_records_total > 0
              unless nakadipy_streams_dropped_records_total offset 15m)
          )
        labels:
          severity: ticket
        annotations:
          summary: "{{ $labels.client }} has dropped records as {{ $labels.reason }}"

      - alert: NakadiStateIncomplete
        expr: >
          sum by (job, client) (
            increase(nakadipy_streams_incomplete_restores_total[15m]) > 0
            or (nakadipy_streams_incomplete_restores_total > 0
              unless nakadipy_streams_incomplete_restores_total offset 15m)
          )
        labels:
          severity: page
        annotations:
          summary: "{{ $labels.client }} runs on state that may be incomplete"

      - alert: NakadiCommitsLost
        expr: sum by (job, client) (increase(nakadipy_streams_lost_commits_total[15m])) > 5
        labels:
          severity: ticket
        annotations:
          summary: "{{ $labels.client }} keeps going back to its last commit"

      - alert: NakadiApplicationBehind
        expr: sum by (job, client, topic) (nakadipy_streams_lag_offsets) > 100000
        for: 15m
        labels:
          severity: ticket
        annotations:
          summary: "{{ $labels.client }} is {{ $value | humanize }} offsets behind on {{ $labels.topic }}"

      - alert: NakadiClockHeld
        # A clock that stands still and is not held only has no newer records.
        expr: >
          max by (job, client) (
            changes(nakadipy_streams_clock_seconds[10m]) == 0
            and on (job, instance, client, task, step) nakadipy_streams_clock_held
          )
        for: 10m
        labels:
          severity: ticket
        annotations:
          summary: "A clock of {{ $labels.client }} is held back, so its windows do not close"

      - alert: NakadiResetUndone
        expr: >
          sum by (job, client) (
            increase(nakadipy_bridge_undone_resets_total[15m]) > 0
            or (nakadipy_bridge_undone_resets_total > 0
              unless nakadipy_bridge_undone_resets_total offset 15m)
          )
        labels:
          severity: ticket
        annotations:
          summary: "A bridge of {{ $labels.job }} has undone a cursor reset"

      - alert: NakadiRecordsExpiring
        expr: >
          sum by (job, client) (
            increase(nakadipy_bridge_expiring_records_total[15m]) > 0
            or (nakadipy_bridge_expiring_records_total > 0
              unless nakadipy_bridge_expiring_records_total offset 15m)
          )
        labels:
          severity: page
        annotations:
          summary: "A bridge of {{ $labels.job }} writes records that Kafka may delete unread"
