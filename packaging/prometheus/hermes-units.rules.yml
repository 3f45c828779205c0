# Alerts for hermes-units. List this file under rule_files in prometheus.yml; the thresholds are starting points.
groups:
  - name: hermes-units
    rules:
      # These three use the time of the last ending: increase() would miss a job's very first run.
      - alert: HermesRunHung
        expr: time() - hermes_units_last_end_timestamp_seconds{outcome=~"stalled|looping|timed-out|oom-killed"} < 3600
        labels:
          severity: warning
        annotations:
          summary: "A run of {{ $labels.account }} on {{ $labels.instance }} ended as {{ $labels.outcome }}."
          description: "Find it with `hermes-units list --outcome {{ $labels.outcome }}`, then use `hermes-units postmortem`."

      # A failed --verify, --commit or --push, an agent that did nothing, or a spent budget.
      - alert: HermesWorkUnfinished
        expr: time() - hermes_units_last_end_timestamp_seconds{outcome=~"incomplete|over-budget"} < 3600
        labels:
          severity: info
        annotations:
          summary: "A run of {{ $labels.account }} on {{ $labels.instance }} ended as {{ $labels.outcome }}."
          description: "Find it with `hermes-units list --outcome {{ $labels.outcome }}`; `hermes-units continue` lets it go on."

      - alert: HermesSupervisionLost
        expr: time() - hermes_units_last_end_timestamp_seconds{outcome="unknown"} < 6 * 3600
        labels:
          severity: critical
        annotations:
          summary: "A run of {{ $labels.account }} on {{ $labels.instance }} lost its supervision."
          description: "Its side effects are unknown. Find it with `hermes-units list --outcome unknown`."

      - alert: HermesMostRunsFail
        expr: |
          sum by (instance, account, pool) (increase(hermes_units_runs_total{outcome!~"succeeded|stopped"}[1h])) >= 3
          and
          sum by (instance, account, pool) (increase(hermes_units_runs_total{outcome!~"succeeded|stopped"}[1h]))
            > sum by (instance, account, pool) (increase(hermes_units_runs_total{outcome="succeeded"}[1h]))
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Most runs in the pool {{ $labels.pool }} on {{ $labels.instance }} fail."

      # A job that has not run for a week is taken to be retired.
      - alert: HermesJobNotSucceeding
        expr: |
          time() - hermes_units_last_success_timestamp_seconds > 26 * 3600
          and on (instance, account, hermes_job)
          time() - hermes_units_last_end_timestamp_seconds < 7 * 86400
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "The job {{ $labels.hermes_job }} on {{ $labels.instance }} has not succeeded for 26 hours."

      # Above every default idle limit, so it fires only for a run whose limits were raised or turned off.
      - alert: HermesRunQuiet
        expr: hermes_units_longest_quiet_seconds > 1800
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "A run of {{ $labels.account }} on {{ $labels.instance }} has made no progress for 30 minutes."

      - alert: HermesQueueStuck
        expr: |
          sum by (instance, account, pool) (hermes_units_runs_queued) > 0
          unless
          sum by (instance, account, pool) (hermes_units_runs_running) > 0
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "The pool {{ $labels.pool }} on {{ $labels.instance }} has a queue and runs nothing."

      - alert: HermesBreakerOpen
        expr: hermes_units_breaker_open == 1
        for: 15m
        labels:
          severity: critical
        annotations:
          summary: "A failing provider holds the pool {{ $labels.pool }} on {{ $labels.instance }}."

      - alert: HermesBudgetSpent
        expr: hermes_units_budget_hold == 1
        labels:
          severity: info
        annotations:
          summary: "The pool {{ $labels.pool }} on {{ $labels.instance }} has spent its daily budget."

      - alert: HermesLeftPaused
        expr: hermes_units_paused == 1
        for: 2h
        labels:
          severity: warning
        annotations:
          summary: "A pause of the {{ $labels.scope }} has held on {{ $labels.instance }} for 2 hours."

      - alert: HermesRecordsDamaged
        expr: hermes_units_damaged_records > 0
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "Some stored runs of {{ $labels.account }} on {{ $labels.instance }} cannot be read."

      - alert: HermesMetricsStale
        expr: time() - hermes_units_metrics_timestamp_seconds > 600
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "hermes-units-metrics.timer on {{ $labels.instance }} has stopped writing."
