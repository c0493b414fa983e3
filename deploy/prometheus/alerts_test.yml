# promtool test rules alerts_test.yml
rule_files:
  - alerts.yml
tests:
  - name: ReachDown fires
    interval: 1m
    input_series:
      - series: up{job="reach",instance="a"}
        values: '0x70'
    alert_rule_test:
      - alertname: ReachDown
        eval_time: 40m
        exp_alerts:
          - exp_labels:
              instance: a
              job: reach
              severity: critical
            exp_annotations:
              summary: a does not answer scrapes.
  - name: ReachDown stays quiet
    interval: 1m
    input_series:
      - series: up{job="reach",instance="a"}
        values: 1x70
    alert_rule_test:
      - alertname: ReachDown
        eval_time: 40m
        exp_alerts: []
  - name: ReachWorkerDown fires
    interval: 1m
    input_series:
      - series: reach_worker_up{instance="a",worker="0"}
        values: 1x70
      - series: reach_worker_up{instance="a",worker="1"}
        values: '0x70'
    alert_rule_test:
      - alertname: ReachWorkerDown
        eval_time: 40m
        exp_alerts:
          - exp_labels:
              instance: a
              worker: '1'
              severity: warning
            exp_annotations:
              summary: Worker 1 of a is stuck or cannot start. See its log.
  - name: ReachWorkerDown stays quiet
    interval: 1m
    input_series:
      - series: reach_worker_up{instance="a",worker="1"}
        values: 1x39 0 1x30
    alert_rule_test:
      - alertname: ReachWorkerDown
        eval_time: 40m
        exp_alerts: []
  - name: ReachServiceMissing fires
    interval: 1m
    input_series:
      - series: reach_members{service="prober"}
        values: '0x70'
    alert_rule_test:
      - alertname: ReachServiceMissing
        eval_time: 40m
        exp_alerts:
          - exp_labels:
              service: prober
              severity: critical
            exp_annotations:
              summary: No prober is running. Start one with `reach serve prober`.
  - name: ReachServiceMissing stays quiet
    interval: 1m
    input_series:
      - series: reach_members{service="prober"}
        values: 1x70
    alert_rule_test:
      - alertname: ReachServiceMissing
        eval_time: 40m
        exp_alerts: []
  - name: ReachRegistrySilent fires
    interval: 1m
    input_series:
      - series: reach_mirror_silence_seconds{instance="a"}
        values: 100+60x70
    alert_rule_test:
      - alertname: ReachRegistrySilent
        eval_time: 40m
        exp_alerts:
          - exp_labels:
              instance: a
              severity: critical
            exp_annotations:
              summary: a has lost the registry, and serves an old catalogue.
  - name: ReachRegistrySilent stays quiet
    interval: 1m
    input_series:
      - series: reach_mirror_silence_seconds{instance="a"}
        values: 30x70
    alert_rule_test:
      - alertname: ReachRegistrySilent
        eval_time: 40m
        exp_alerts: []
  - name: ReachDatabaseDown fires
    interval: 1m
    input_series:
      - series: reach_database_up{instance="a",worker="0"}
        values: '0x70'
      - series: reach_database_up{instance="a",worker="1"}
        values: '0x70'
      - series: reach_database_up{instance="a",worker="2"}
        values: 1x70
    alert_rule_test:
      - alertname: ReachDatabaseDown
        eval_time: 40m
        exp_alerts:
          - exp_labels:
              instance: a
              severity: critical
            exp_annotations:
              summary: a cannot reach its database, and refuses writes.
  - name: ReachDatabaseDown stays quiet
    interval: 1m
    input_series:
      - series: reach_database_up{instance="a"}
        values: 1x70
    alert_rule_test:
      - alertname: ReachDatabaseDown
        eval_time: 40m
        exp_alerts: []
  - name: ReachAuditEventsDropped fires
    interval: 1m
    input_series:
      - series: reach_audit_dropped_total{instance="a"}
        values: 0+5x70
    alert_rule_test:
      - alertname: ReachAuditEventsDropped
        eval_time: 40m
        exp_alerts:
          - exp_labels:
              instance: a
              severity: critical
            exp_annotations:
              summary: a has lost audit events. Check its database.
  - name: ReachAuditEventsDropped stays quiet
    interval: 1m
    input_series:
      - series: reach_audit_dropped_total{instance="a"}
        values: 5x70
    alert_rule_test:
      - alertname: ReachAuditEventsDropped
        eval_time: 40m
        exp_alerts: []
  - name: ReachBacklog fires
    interval: 1m
    input_series:
      - series: reach_ledger_backlog{instance="a"}
        values: 2000x70
    alert_rule_test:
      - alertname: ReachBacklog
        eval_time: 40m
        exp_alerts:
          - exp_labels:
              instance: a
              severity: warning
            exp_annotations:
              summary: The database of a is not keeping up.
  - name: ReachBacklog stays quiet
    interval: 1m
    input_series:
      - series: reach_ledger_backlog{instance="a"}
        values: 10x70
      - series: reach_audit_backlog{instance="a"}
        values: 900x70
    alert_rule_test:
      - alertname: ReachBacklog
        eval_time: 40m
        exp_alerts: []
  - name: ReachCapabilityFailing fires
    interval: 1m
    input_series:
      - series: reach_calls_total{workspace="default",env="prod",capability="stock",reason="TIMEOUT"}
        values: 0+10x70
      - series: reach_calls_total{workspace="default",env="prod",capability="stock",reason=""}
        values: 0+90x70
    alert_rule_test:
      - alertname: ReachCapabilityFailing
        eval_time: 40m
        exp_alerts:
          - exp_labels:
              workspace: default
              env: prod
              capability: stock
              severity: warning
            exp_annotations:
              summary: Over 5% of the calls to stock fail through no fault of the caller.
  - name: ReachCapabilityFailing stays quiet
    interval: 1m
    input_series:
      - series: reach_calls_total{workspace="default",env="prod",capability="stock",reason="TIMEOUT"}
        values: 0+1x70
      - series: reach_calls_total{workspace="default",env="prod",capability="stock",reason="INVALID_ARGUMENTS"}
        values: 0+50x70
      - series: reach_calls_total{workspace="default",env="prod",capability="stock",reason=""}
        values: 0+49x70
    alert_rule_test:
      - alertname: ReachCapabilityFailing
        eval_time: 40m
        exp_alerts: []
  - name: ReachInternalErrors fires
    interval: 1m
    input_series:
      - series: reach_rpcs_total{code="INTERNAL",instance="a"}
        values: 0+1x70
    alert_rule_test:
      - alertname: ReachInternalErrors
        eval_time: 40m
        exp_alerts:
          - exp_labels:
              instance: a
              severity: warning
            exp_annotations:
              summary: a meets internal errors. Its log has the details.
  - name: ReachInternalErrors stays quiet
    interval: 1m
    input_series:
      - series: reach_rpcs_total{code="NOT_FOUND",instance="a"}
        values: 0+9x70
    alert_rule_test:
      - alertname: ReachInternalErrors
        eval_time: 40m
        exp_alerts: []
  - name: ReachEntrypointsUnreachable fires
    interval: 1m
    input_series:
      - series: reach_entrypoints{state="UNREACHABLE"}
        values: 2x70
    alert_rule_test:
      - alertname: ReachEntrypointsUnreachable
        eval_time: 40m
        exp_alerts:
          - exp_labels:
              severity: warning
            exp_annotations:
              summary: Entrypoints are out of routing. `reach health` says which, and why.
  - name: ReachEntrypointsUnreachable stays quiet
    interval: 1m
    input_series:
      - series: reach_entrypoints{state="UNREACHABLE"}
        values: '0x70'
      - series: reach_entrypoints{state="HEALTHY"}
        values: 2x70
    alert_rule_test:
      - alertname: ReachEntrypointsUnreachable
        eval_time: 40m
        exp_alerts: []
  - name: ReachBreakersOpen fires
    interval: 1m
    input_series:
      - series: reach_breakers{state="OPEN",instance="a"}
        values: 1x70
    alert_rule_test:
      - alertname: ReachBreakersOpen
        eval_time: 40m
        exp_alerts:
          - exp_labels:
              instance: a
              severity: warning
            exp_annotations:
              summary: a keeps resting a provider. `reach health` says which.
  - name: ReachBreakersOpen stays quiet
    interval: 1m
    input_series:
      - series: reach_breakers{state="CLOSED",instance="a"}
        values: 1x70
    alert_rule_test:
      - alertname: ReachBreakersOpen
        eval_time: 40m
        exp_alerts: []
  - name: ReachCardsQuarantined fires
    interval: 1m
    input_series:
      - series: reach_quarantined_cards{instance="a"}
        values: 1x70
    alert_rule_test:
      - alertname: ReachCardsQuarantined
        eval_time: 40m
        exp_alerts:
          - exp_labels:
              instance: a
              severity: warning
            exp_annotations:
              summary: a cannot read some cards. `reach health` says why.
  - name: ReachCardsQuarantined stays quiet
    interval: 1m
    input_series:
      - series: reach_quarantined_cards{instance="a"}
        values: '0x70'
    alert_rule_test:
      - alertname: ReachCardsQuarantined
        eval_time: 40m
        exp_alerts: []
  - name: ReachUnresolvedWrites fires
    interval: 1m
    input_series:
      - series: reach_unresolved_writes
        values: 1x70
    alert_rule_test:
      - alertname: ReachUnresolvedWrites
        eval_time: 40m
        exp_alerts:
          - exp_labels:
              severity: warning
            exp_annotations:
              summary: Writes may or may not have been applied. See `reach calls`, then `reach resolve`.
  - name: ReachUnresolvedWrites stays quiet
    interval: 1m
    input_series:
      - series: reach_unresolved_writes
        values: 1x10 0x60
    alert_rule_test:
      - alertname: ReachUnresolvedWrites
        eval_time: 40m
        exp_alerts: []
  - name: ReachApprovalsWaiting fires
    interval: 1m
    input_series:
      - series: reach_waiting_approvals
        values: 1x70
    alert_rule_test:
      - alertname: ReachApprovalsWaiting
        eval_time: 40m
        exp_alerts:
          - exp_labels:
              severity: warning
            exp_annotations:
              summary: Calls keep waiting for approval. See `reach calls`, then `reach approve`.
  - name: ReachApprovalsWaiting stays quiet
    interval: 1m
    input_series:
      - series: reach_waiting_approvals
        values: 1x20 0x50
    alert_rule_test:
      - alertname: ReachApprovalsWaiting
        eval_time: 40m
        exp_alerts: []
  - name: ReachRoutingSlow fires
    interval: 1m
    input_series:
      - series: reach_rpc_duration_seconds_bucket{method="Route",le="0.25"}
        values: 0+5x70
      - series: reach_rpc_duration_seconds_bucket{method="Route",le="0.5"}
        values: 0+10x70
      - series: reach_rpc_duration_seconds_bucket{method="Route",le="+Inf"}
        values: 0+10x70
    alert_rule_test:
      - alertname: ReachRoutingSlow
        eval_time: 40m
        exp_alerts:
          - exp_labels:
              severity: warning
            exp_annotations:
              summary: Over 5% of intents take more than 250 ms to route. Add a router.
  - name: ReachRoutingSlow stays quiet
    interval: 1m
    input_series:
      - series: reach_rpc_duration_seconds_bucket{method="Route",le="0.25"}
        values: 0+10x70
      - series: reach_rpc_duration_seconds_bucket{method="Route",le="0.5"}
        values: 0+10x70
      - series: reach_rpc_duration_seconds_bucket{method="Route",le="+Inf"}
        values: 0+10x70
    alert_rule_test:
      - alertname: ReachRoutingSlow
        eval_time: 40m
        exp_alerts: []
