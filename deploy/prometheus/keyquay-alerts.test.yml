# Run by `promtool test rules`. Each value is a minute; a check without exp_alerts expects silence.

rule_files: [keyquay-alerts.yml]
evaluation_interval: 1m

tests:
  - name: a restart is let pass, one node that stays down is a warning, and the last is critical
    interval: 1m
    input_series:
      - series: up{job="keyquay", instance="a"}
        values: 1 0 1 1 1 0x20
      - series: keyquay_ready{job="keyquay", instance="a"}
        values: 1 stale 1 1 1 stale
      - series: up{job="keyquay", instance="b"}
        values: 1x11 0x12
      - series: keyquay_ready{job="keyquay", instance="b"}
        values: 1x11 stale
    alert_rule_test:
      - { alertname: KeyquayNodeDown, eval_time: 1m }
      - alertname: KeyquayNodeDown
        eval_time: 8m
        exp_alerts:
          - exp_labels: { job: keyquay, instance: a, severity: warning }
            exp_annotations: { summary: "a does not answer Prometheus." }
      - { alertname: KeyquayNoNodeReady, eval_time: 11m }
      - alertname: KeyquayNoNodeReady
        eval_time: 14m
        exp_alerts:
          - exp_labels: { job: keyquay, severity: critical }
            exp_annotations: { summary: "No node of keyquay is ready." }

  - name: a node has ten minutes to join
    interval: 1m
    input_series:
      - series: keyquay_ready{job="keyquay", instance="a"}
        values: 0x20
      - series: keyquay_ready{job="keyquay", instance="b"}
        values: 1x20
    alert_rule_test:
      - { alertname: KeyquayNodeNotReady, eval_time: 9m }
      - alertname: KeyquayNodeNotReady
        eval_time: 11m
        exp_alerts:
          - exp_labels: { job: keyquay, instance: a, severity: warning }
            exp_annotations: { summary: "a is running but not ready." }

  - name: an upgrade and its reversal are not a crash loop
    interval: 1m
    input_series:
      - series: keyquay_start_time_seconds{job="keyquay", instance="a"}
        values: 1x4 2x4 3x4 4x4
    alert_rule_test:
      - { alertname: KeyquayNodeRestarting, eval_time: 14m }
      - alertname: KeyquayNodeRestarting
        eval_time: 16m
        exp_alerts:
          - exp_labels: { job: keyquay, instance: a, severity: warning }
            exp_annotations: { summary: "a keeps restarting." }

  - name: a clock that is behind counts as much as one that is ahead
    interval: 1m
    input_series:
      - series: keyquay_clock_offset_seconds{job="keyquay", instance="a"}
        values: -1.5x10
      - series: keyquay_clock_offset_seconds{job="keyquay", instance="b"}
        values: 0.9x10
    alert_rule_test:
      - alertname: KeyquayClockAdrift
        eval_time: 6m
        exp_alerts:
          - exp_labels: { job: keyquay, instance: a, severity: warning }
            exp_annotations: { summary: "The clock of a is more than a second from its peers'." }

  - name: each node is measured against its own capacity
    interval: 1m
    input_series:
      - series: keyquay_stored_bytes{job="keyquay", instance="a"}
        values: 95x40
      - series: keyquay_capacity_bytes{job="keyquay", instance="a"}
        values: 100x40
      - series: keyquay_stored_bytes{job="keyquay", instance="b"}
        values: 95x40
      - series: keyquay_capacity_bytes{job="keyquay", instance="b"}
        values: 200x40
    alert_rule_test:
      - alertname: KeyquayNearlyFull
        eval_time: 31m
        exp_alerts:
          - exp_labels: { job: keyquay, instance: a, severity: warning }
            exp_annotations: { summary: "a holds over 90% of its capacity." }

  - name: the ring's failures count, and probes and clients' mistakes do not
    interval: 1m
    input_series:
      - series: keyquay_requests_total{job="keyquay", instance="a", operation="get", outcome="ok"}
        values: 0+1000x40
      - series: keyquay_requests_total{job="keyquay", instance="a", operation="readyz", outcome="unavailable"}
        values: 0+500x40
      - series: keyquay_requests_total{job="keyquay", instance="a", operation="put", outcome="invalid_request"}
        values: 0+500x40
      - series: keyquay_requests_total{job="keyquay", instance="a", operation="put", outcome="outcome_unknown"}
        values: 0x20 0+50x19
    alert_rule_test:
      - { alertname: KeyquayRequestsFailing, eval_time: 20m }
      - alertname: KeyquayRequestsFailing
        eval_time: 35m
        exp_alerts:
          - exp_labels: { job: keyquay, severity: critical }
            exp_annotations: { summary: "keyquay cannot answer over 1% of requests." }

  - name: a moment without a majority is let pass
    interval: 1m
    input_series:
      - series: keyquay_degraded_operations_total{job="keyquay", instance="a"}
        values: 0 9x10 10+1x10
    alert_rule_test:
      - { alertname: KeyquayDegraded, eval_time: 7m }
      - alertname: KeyquayDegraded
        eval_time: 20m
        exp_alerts:
          - exp_labels: { job: keyquay, severity: critical }
            exp_annotations: { summary: "keyquay is reading and writing without a majority." }

  - name: a lost value is reported at once and for an hour, however many nodes repeat it
    interval: 1m
    input_series:
      - series: keyquay_canary_lost_values_total{job="keyquay", instance="a"}
        values: 0x4 1x90
      - series: keyquay_canary_lost_values_total{job="keyquay", instance="b"}
        values: 0x4 1x90
    alert_rule_test:
      - { alertname: KeyquayValuesLost, eval_time: 4m }
      - alertname: KeyquayValuesLost
        eval_time: 5m
        exp_alerts:
          - exp_labels: { job: keyquay, severity: critical }
            exp_annotations: { summary: "keyquay has lost a value that the canary put." }
      - { alertname: KeyquayValuesLost, eval_time: 70m }

  - name: the ring has time to replace a member by itself
    interval: 1m
    input_series:
      - series: keyquay_under_replicated_ranges{job="keyquay", instance="a"}
        values: 3x30
    alert_rule_test:
      - { alertname: KeyquayUnderReplicated, eval_time: 19m }
      - alertname: KeyquayUnderReplicated
        eval_time: 21m
        exp_alerts:
          - exp_labels: { job: keyquay, severity: warning }
            exp_annotations: { summary: "Some keys of keyquay have too few copies." }

  - name: two leaders are as wrong as none
    interval: 1m
    input_series:
      - series: keyquay_leader{job="keyquay", instance="a"}
        values: 1x19 0x10
      - series: keyquay_leader{job="keyquay", instance="b"}
        values: 0x9 1x9 0x10
    alert_rule_test:
      - { alertname: KeyquayLeaderInDoubt, eval_time: 9m }
      - alertname: KeyquayLeaderInDoubt
        eval_time: 19m
        exp_alerts:
          - exp_labels: { job: keyquay, severity: warning }
            exp_annotations: { summary: "keyquay has 2 leaders." }
      - alertname: KeyquayLeaderInDoubt
        eval_time: 29m
        exp_alerts:
          - exp_labels: { job: keyquay, severity: warning }
            exp_annotations: { summary: "keyquay has 0 leaders." }

  - name: a canary that has stopped is missed
    interval: 1m
    input_series:
      - series: keyquay_leader{job="keyquay", instance="a"}
        values: 1x60
      - series: keyquay_canary_reads_total{job="keyquay", instance="a"}
        values: 0+6x30 180x30
    alert_rule_test:
      - { alertname: KeyquayCanarySilent, eval_time: 30m }
      - alertname: KeyquayCanarySilent
        eval_time: 60m
        exp_alerts:
          - exp_labels: { job: keyquay, severity: warning }
            exp_annotations: { summary: "The canary of keyquay is not reading." }

  - name: a canary that was never turned on is missed
    interval: 1m
    input_series:
      - series: keyquay_leader{job="keyquay", instance="a"}
        values: 1x20
    alert_rule_test:
      - alertname: KeyquayCanarySilent
        eval_time: 16m
        exp_alerts:
          - exp_labels: { job: keyquay, severity: warning }
            exp_annotations: { summary: "The canary of keyquay is not reading." }

  - name: slowness is judged by the 95th percentile
    interval: 1m
    input_series:
      - series: keyquay_canary_read_seconds{job="keyquay", instance="a", statistic="mean"}
        values: 2x40
      - series: keyquay_canary_read_seconds{job="keyquay", instance="a", statistic="p95"}
        values: 0.1x19 0.8x20
    alert_rule_test:
      - { alertname: KeyquaySlowReads, eval_time: 19m }
      - alertname: KeyquaySlowReads
        eval_time: 36m
        exp_alerts:
          - exp_labels: { job: keyquay, severity: warning }
            exp_annotations: { summary: "One read in twenty at keyquay takes over half a second." }

  - name: refusals for room count, and those of the rate limit do not
    interval: 1m
    input_series:
      - series: keyquay_requests_total{job="keyquay", instance="a", operation="put", outcome="rate_limited"}
        values: 0+6000x90
      - series: keyquay_requests_total{job="keyquay", instance="a", operation="put", outcome="over_capacity"}
        values: 0x40 0+600x49
    alert_rule_test:
      - { alertname: KeyquayRefusingPuts, eval_time: 40m }
      - alertname: KeyquayRefusingPuts
        eval_time: 80m
        exp_alerts:
          - exp_labels: { job: keyquay, outcome: over_capacity, severity: warning }
            exp_annotations: { summary: "keyquay refuses more than one put a second for want of room." }

  - name: a ring that is short of room says so once, however many nodes repeat it
    interval: 1m
    input_series:
      - series: keyquay_members_short_of_room{job="keyquay", instance="a"}
        values: 0 1 1 0 2x10
      - series: keyquay_members_short_of_room{job="keyquay", instance="b"}
        values: 0 1 1 0 2x10
    alert_rule_test:
      - { alertname: KeyquayShortOfRoom, eval_time: 7m }
      - alertname: KeyquayShortOfRoom
        eval_time: 10m
        exp_alerts:
          - exp_labels: { job: keyquay, severity: warning }
            exp_annotations: { summary: "keyquay has no room for copies that it lacks." }

  - name: a member may wait out --replace-after, and any other reason to keep it is named
    interval: 1m
    input_series:
      - series: keyquay_members_not_retired{job="keyquay", instance="a", reason="not_due"}
        values: 1x29 0x30
      - series: keyquay_members_not_retired{job="keyquay", instance="a", reason="might_lose_writes"}
        values: 0x29 1x30
    alert_rule_test:
      - { alertname: KeyquayMemberNotRetired, eval_time: 29m }
      - alertname: KeyquayMemberNotRetired
        eval_time: 46m
        exp_alerts:
          - exp_labels: { job: keyquay, reason: might_lose_writes, severity: warning }
            exp_annotations: { summary: "keyquay cannot retire a member that is down: might_lose_writes." }

  - name: an upgrade has an hour to finish
    interval: 1m
    input_series:
      - series: keyquay_members_outdated{job="keyquay", instance="a"}
        values: 2x20 1x50
    alert_rule_test:
      - { alertname: KeyquayUpgradeUnfinished, eval_time: 59m }
      - alertname: KeyquayUpgradeUnfinished
        eval_time: 61m
        exp_alerts:
          - exp_labels: { job: keyquay, severity: warning }
            exp_annotations: { summary: "keyquay runs releases that cannot repair each other's copies." }
