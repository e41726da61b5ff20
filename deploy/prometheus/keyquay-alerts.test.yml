# Run by `promtool test rules`. A check without exp_alerts expects silence.

rule_files: [keyquay-alerts.yml]
evaluation_interval: 1m

tests:
  - name: an outage of 90 s pages nobody, then or later, and a longer one does until it ends
    interval: 15s
    input_series:
      - series: keyquay_concern{job="keyquay", instance="a", rule="requests_failing"}
        values: 0x3 1x6 0x28 1x19 0x20
    alert_rule_test:
      - { alertname: KeyquayRequestsFailing, eval_time: 2m }
      - { alertname: KeyquayRequestsFailing, eval_time: 3m }
      - { alertname: KeyquayRequestsFailing, eval_time: 7m }
      - alertname: KeyquayRequestsFailing
        eval_time: 13m
        exp_alerts:
          - exp_labels: { job: keyquay, severity: critical }
            exp_annotations: { summary: "A node of keyquay fails over 1% of its requests." }
      - { alertname: KeyquayRequestsFailing, eval_time: 15m }

  - name: keys are unavailable only once no node can serve them
    interval: 1m
    input_series:
      - series: keyquay_concern{job="keyquay", instance="a", rule="keys_unavailable"}
        values: 1x20
      - series: keyquay_concern{job="keyquay", instance="b", rule="keys_unavailable"}
        values: 0x9 1x10
    alert_rule_test:
      - { alertname: KeyquayKeysUnavailable, eval_time: 9m }
      - alertname: KeyquayKeysUnavailable
        eval_time: 12m
        exp_alerts:
          - exp_labels: { job: keyquay, severity: critical }
            exp_annotations: { summary: "Some keys of keyquay cannot be read or written." }

  - name: a lost value is reported at once, and once, however many nodes repeat it
    interval: 1m
    input_series:
      - series: keyquay_concern{job="keyquay", instance="a", rule="values_lost"}
        values: 0x4 1x9
      - series: keyquay_concern{job="keyquay", instance="b", rule="values_lost"}
        values: 0x4 1x9
    alert_rule_test:
      - { alertname: KeyquayValuesLost, eval_time: 4m }
      - alertname: KeyquayValuesLost
        eval_time: 5m
        exp_alerts:
          - exp_labels: { job: keyquay, severity: critical }
            exp_annotations: { summary: "keyquay has lost a value that the canary put." }

  - name: a node has ten minutes to join
    interval: 1m
    input_series:
      - series: keyquay_concern{job="keyquay", instance="a", rule="node_not_ready"}
        values: 1x20
      - series: keyquay_concern{job="keyquay", instance="b", rule="node_not_ready"}
        values: 0x20
    alert_rule_test:
      - { alertname: KeyquayNodeNotReady, eval_time: 9m }
      - alertname: KeyquayNodeNotReady
        eval_time: 11m
        exp_alerts:
          - exp_labels: { job: keyquay, instance: a, rule: node_not_ready, severity: warning }
            exp_annotations: { summary: "a is running but not ready." }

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
