# docs/alerts.md says what to do about each of these. A critical alert means that clients or their
# data are affected now; a warning can wait for the morning.

groups:
  # The nodes judge these themselves, for the dashboard too. An alert adds only how long to wait.
  - name: keyquay-concerns
    rules:
      - alert: KeyquayKeysUnavailable
        # One node that is cut off says so too, while the others serve its clients.
        expr: min by (job) (keyquay_concern{rule="keys_unavailable"}) == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Some keys of {{ $labels.job }} cannot be read or written."

      - alert: KeyquayRequestsFailing
        expr: max by (job) (keyquay_concern{rule="requests_failing"}) == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "A node of {{ $labels.job }} fails over 1% of its requests."

      - alert: KeyquayValuesLost
        expr: max by (job) (keyquay_concern{rule="values_lost"}) == 1
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.job }} has lost a value that the canary put."

      - alert: KeyquayNodeNotReady
        expr: keyquay_concern{rule="node_not_ready"} == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is running but not ready."

      - alert: KeyquayKeysAtRisk
        expr: max by (job) (keyquay_concern{rule="keys_at_risk"}) == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Some keys of {{ $labels.job }} would not survive the loss of one more member."

      - alert: KeyquayMembersDown
        expr: max by (job) (keyquay_concern{rule="members_down"}) == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "A member of {{ $labels.job }} is down."

      - alert: KeyquayZoneDown
        expr: max by (job) (keyquay_concern{rule="zone_down"}) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "A whole zone of {{ $labels.job }} is down."

      - alert: KeyquayUnderReplicated
        expr: max by (job) (keyquay_concern{rule="under_replicated"}) == 1
        for: 20m
        labels: { severity: warning }
        annotations:
          summary: "Some keys of {{ $labels.job }} have too few copies."

      - alert: KeyquayRefusingPuts
        expr: max by (job) (keyquay_concern{rule="refusing_puts"}) == 1
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.job }} refuses puts for want of room."

      - alert: KeyquayDiskFull
        expr: keyquay_concern{rule="disk_full"} == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The disk of {{ $labels.instance }} is full."

      - alert: KeyquayNearlyFull
        expr: max by (job) (keyquay_concern{rule="nearly_full"}) == 1
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "A member of {{ $labels.job }} holds over 90% of its capacity."

      - alert: KeyquayShortOfRoom
        expr: max by (job) (keyquay_concern{rule="short_of_room"}) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.job }} has no room for copies that it lacks."

      - alert: KeyquayMemberNotRetired
        expr: max by (job) (keyquay_concern{rule="member_not_retired"}) == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.job }} cannot retire a member that is down."

      - alert: KeyquayMembersNotReady
        expr: max by (job) (keyquay_concern{rule="members_not_ready"}) == 1
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "A member of {{ $labels.job }} is up, but not ready."

      - alert: KeyquayUpgradeUnfinished
        expr: max by (job) (keyquay_concern{rule="upgrade_unfinished"}) == 1
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.job }} runs releases that cannot repair each other's copies."

      - alert: KeyquayClockAdrift
        expr: max by (job) (keyquay_concern{rule="clock_adrift"}) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "A clock in {{ $labels.job }} is more than a second from the others."

      - alert: KeyquayNoLeader
        expr: max by (job) (keyquay_concern{rule="no_leader"}) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "A node of {{ $labels.job }} has no leader."

      - alert: KeyquayVitalZones
        expr: max by (job) (keyquay_concern{rule="vital_zones"}) == 1
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.job }} would not survive the loss of a zone."

      - alert: KeyquayCapacityUnusable
        expr: max by (job) (keyquay_concern{rule="capacity_unusable"}) == 1
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "Over a quarter of the capacity of {{ $labels.job }} cannot be filled."

      - alert: KeyquayShortOfMemory
        expr: keyquay_concern{rule="short_of_memory"} == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has nearly used up --request-memory."

      - alert: KeyquayCanaryMissing
        expr: max by (job) (keyquay_concern{rule="canary_missing"}) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The canary of {{ $labels.job }} cannot find some of its values."

      - alert: KeyquaySlowReads
        expr: max by (job) (keyquay_concern{rule="slow_reads"}) == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "One read in twenty at {{ $labels.job }} takes over half a second."

      - alert: KeyquayTokensNotReloaded
        expr: keyquay_concern{rule="tokens_not_reloaded"} == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has refused a new tokens file."

  # No node can see these for itself.
  - name: keyquay-outside
    rules:
      - alert: KeyquayNoNodeReady
        expr: max by (job) (up{job=~"keyquay.*"}) unless max by (job) (keyquay_ready) == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "No node of {{ $labels.job }} is ready."

      - alert: KeyquayNodeDown
        expr: up{job=~"keyquay.*"} == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} does not answer Prometheus."

      - alert: KeyquayNodeRestarting
        expr: changes(keyquay_start_time_seconds[30m]) >= 3
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} keeps restarting."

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
