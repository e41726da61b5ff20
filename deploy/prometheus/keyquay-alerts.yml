# docs/alerts.md says what to do about each of these. A critical alert means that clients or their
# data are affected now; a warning can wait for the morning.

groups:
  - name: keyquay-nodes
    rules:
      - alert: KeyquayNodeDown
        expr: up{job=~"keyquay.*"} == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} does not answer Prometheus."

      - alert: KeyquayNodeNotReady
        expr: keyquay_ready == 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is running but not ready."

      - alert: KeyquayNodeRestarting
        expr: changes(keyquay_start_time_seconds[30m]) >= 3
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} keeps restarting."

      - alert: KeyquayClockAdrift
        expr: abs(keyquay_clock_offset_seconds) > 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The clock of {{ $labels.instance }} is more than a second from its peers'."

      - alert: KeyquayNearlyFull
        expr: keyquay_stored_bytes / keyquay_capacity_bytes > 0.9
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} holds over 90% of its capacity."

  - name: keyquay-ring
    rules:
      # A failing /readyz counts as unavailable, and is no client's loss.
      - record: job_outcome:keyquay_client_requests:rate5m
        expr: sum by (job, outcome) (rate(keyquay_requests_total{operation!~"healthz|readyz"}[5m]))

      - alert: KeyquayNoNodeReady
        expr: max by (job) (up{job=~"keyquay.*"}) unless max by (job) (keyquay_ready) == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "No node of {{ $labels.job }} is ready."

      - alert: KeyquayRequestsFailing
        expr: |
          sum by (job) (job_outcome:keyquay_client_requests:rate5m{outcome=~"unavailable|outcome_unknown"})
            / sum by (job) (job_outcome:keyquay_client_requests:rate5m) > 0.01
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.job }} cannot answer over 1% of requests."

      - alert: KeyquayDegraded
        expr: sum by (job) (rate(keyquay_degraded_operations_total[2m])) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.job }} is reading and writing without a majority."

      - alert: KeyquayValuesLost
        expr: max by (job) (increase(keyquay_canary_lost_values_total[1h])) > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.job }} has lost a value that the canary put."

      - alert: KeyquayUnderReplicated
        expr: max by (job) (keyquay_under_replicated_ranges) > 0
        for: 20m
        labels: { severity: warning }
        annotations:
          summary: "Some keys of {{ $labels.job }} have too few copies."

      - alert: KeyquayShortOfRoom
        expr: max by (job) (keyquay_members_short_of_room) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.job }} has no room for copies that it lacks."

      - alert: KeyquayMemberNotRetired
        expr: max by (job, reason) (keyquay_members_not_retired{reason!="not_due"}) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.job }} cannot retire a member that is down: {{ $labels.reason }}."

      - alert: KeyquayUpgradeUnfinished
        expr: max by (job) (keyquay_members_outdated) > 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.job }} runs releases that cannot repair each other's copies."

      - alert: KeyquayLeaderInDoubt
        expr: sum by (job) (keyquay_leader) != 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.job }} has {{ $value }} leaders."

      - alert: KeyquayCanarySilent
        expr: |
          max by (job) (keyquay_leader) == 1
            unless max by (job) (rate(keyquay_canary_reads_total[10m])) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The canary of {{ $labels.job }} is not reading."

      - alert: KeyquaySlowReads
        expr: max by (job) (keyquay_canary_read_seconds{statistic="p95"}) > 0.5
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "One read in twenty at {{ $labels.job }} takes over half a second."

      - alert: KeyquayRefusingPuts
        expr: job_outcome:keyquay_client_requests:rate5m{outcome="over_capacity"} > 1
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.job }} refuses more than one put a second for want of room."
