# promtool test rules hermes-units.test.yml
# Time starts at 0. Each test has a series that must fire and one that must not.
rule_files:
  - hermes-units.rules.yml
evaluation_interval: 5m

tests:
  - interval: 5m
    input_series:
      - series: hermes_units_last_end_timestamp_seconds{instance="web1", account="alice", outcome="stalled"}
        values: 0x100
      - series: hermes_units_last_end_timestamp_seconds{instance="web1", account="alice", outcome="unknown"}
        values: 0x100
      - series: hermes_units_last_end_timestamp_seconds{instance="web1", account="alice", outcome="succeeded"}
        values: 0x100
      - series: hermes_units_last_end_timestamp_seconds{instance="web1", account="alice", outcome="incomplete"}
        values: 0x100
      - series: hermes_units_damaged_records{instance="web1", account="alice"}
        values: 1x100
      - series: hermes_units_damaged_records{instance="web1", account="root"}
        values: 0x100
    alert_rule_test:
      - alertname: HermesWorkUnfinished
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: info, instance: web1, account: alice, outcome: incomplete}
            exp_annotations:
              summary: A run of alice on web1 ended as incomplete.
              description: Find it with `hermes-units list --outcome incomplete`; `hermes-units continue` lets it go on.
      - alertname: HermesWorkUnfinished
        eval_time: 65m
      - alertname: HermesRecordsDamaged
        eval_time: 65m
        exp_alerts:
          - exp_labels: {severity: warning, instance: web1, account: alice}
            exp_annotations: {summary: Some stored runs of alice on web1 cannot be read.}
      - alertname: HermesRunHung
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, instance: web1, account: alice, outcome: stalled}
            exp_annotations:
              summary: A run of alice on web1 ended as stalled.
              description: Find it with `hermes-units list --outcome stalled`, then use `hermes-units postmortem`.
      - alertname: HermesRunHung
        eval_time: 65m
      - alertname: HermesSupervisionLost
        eval_time: 5h
        exp_alerts:
          - exp_labels: {severity: critical, instance: web1, account: alice, outcome: unknown}
            exp_annotations:
              summary: A run of alice on web1 lost its supervision.
              description: Its side effects are unknown. Find it with `hermes-units list --outcome unknown`.
      - alertname: HermesSupervisionLost
        eval_time: 7h

  - interval: 5m
    input_series:
      - series: hermes_units_runs_total{instance="web1", account="alice", pool="bad", outcome="failed"}
        values: 0+1x20
      - series: hermes_units_runs_total{instance="web1", account="alice", pool="bad", outcome="succeeded"}
        values: 0x20
      - series: hermes_units_runs_total{instance="web1", account="alice", pool="busy", outcome="failed"}
        values: 0+1x20
      - series: hermes_units_runs_total{instance="web1", account="alice", pool="busy", outcome="succeeded"}
        values: 0+5x20
      - series: hermes_units_runs_total{instance="web1", account="alice", pool="once", outcome="failed"}
        values: 0 1x20
      - series: hermes_units_runs_total{instance="web1", account="alice", pool="once", outcome="succeeded"}
        values: 0x20
    alert_rule_test:
      - alertname: HermesMostRunsFail
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: warning, instance: web1, account: alice, pool: bad}
            exp_annotations: {summary: Most runs in the pool bad on web1 fail.}

  - interval: 5m
    input_series:
      - series: hermes_units_last_success_timestamp_seconds{instance="web1", account="alice", hermes_job="broken"}
        values: 0x2100
      - series: hermes_units_last_end_timestamp_seconds{instance="web1", account="alice", hermes_job="broken", outcome="failed"}
        values: 0x2100
      - series: hermes_units_last_success_timestamp_seconds{instance="web1", account="alice", hermes_job="fine"}
        values: 0+300x2100
      - series: hermes_units_last_end_timestamp_seconds{instance="web1", account="alice", hermes_job="fine", outcome="succeeded"}
        values: 0+300x2100
    alert_rule_test:
      - alertname: HermesJobNotSucceeding
        eval_time: 25h
      - alertname: HermesJobNotSucceeding
        eval_time: 27h
        exp_alerts:
          - exp_labels: {severity: warning, instance: web1, account: alice, hermes_job: broken}
            exp_annotations: {summary: The job broken on web1 has not succeeded for 26 hours.}
      - alertname: HermesJobNotSucceeding
        eval_time: 170h

  - interval: 5m
    input_series:
      - series: hermes_units_longest_quiet_seconds{instance="web1", account="alice"}
        values: 0+300x20
      - series: hermes_units_longest_quiet_seconds{instance="web1", account="bob"}
        values: 900x20
      - series: hermes_units_runs_queued{instance="web1", account="alice", pool="stuck"}
        values: 2x20
      - series: hermes_units_runs_running{instance="web1", account="alice", pool="stuck"}
        values: 0x20
      - series: hermes_units_runs_queued{instance="web1", account="alice", pool="moving"}
        values: 2x20
      - series: hermes_units_runs_running{instance="web1", account="alice", pool="moving", hermes_job="other"}
        values: 1x20
    alert_rule_test:
      - alertname: HermesRunQuiet
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: warning, instance: web1, account: alice}
            exp_annotations: {summary: A run of alice on web1 has made no progress for 30 minutes.}
      - alertname: HermesQueueStuck
        eval_time: 55m
      - alertname: HermesQueueStuck
        eval_time: 65m
        exp_alerts:
          - exp_labels: {severity: warning, instance: web1, account: alice, pool: stuck}
            exp_annotations: {summary: The pool stuck on web1 has a queue and runs nothing.}

  - interval: 5m
    input_series:
      - series: hermes_units_breaker_open{instance="web1", pool="down"}
        values: 1x30
      - series: hermes_units_breaker_open{instance="web1", pool="recovered"}
        values: 1 1 0x28
      - series: hermes_units_budget_hold{instance="web1", pool="spent"}
        values: 1x30
      - series: hermes_units_budget_hold{instance="web1", pool="thrifty"}
        values: 0x30
      - series: hermes_units_paused{instance="web1", scope="host"}
        values: 1x30
      - series: hermes_units_paused{instance="web2", scope="host"}
        values: 0x10 1x19
      - series: hermes_units_metrics_timestamp_seconds{instance="web1"}
        values: 0x30
      - series: hermes_units_metrics_timestamp_seconds{instance="web2"}
        values: 0+300x30
    alert_rule_test:
      - alertname: HermesBreakerOpen
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, instance: web1, pool: down}
            exp_annotations: {summary: A failing provider holds the pool down on web1.}
      - alertname: HermesBudgetSpent
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: info, instance: web1, pool: spent}
            exp_annotations: {summary: The pool spent on web1 has spent its daily budget.}
      - alertname: HermesLeftPaused
        eval_time: 125m
        exp_alerts:
          - exp_labels: {severity: warning, instance: web1, scope: host}
            exp_annotations: {summary: A pause of the host has held on web1 for 2 hours.}
      - alertname: HermesMetricsStale
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, instance: web1}
            exp_annotations: {summary: hermes-units-metrics.timer on web1 has stopped writing.}
