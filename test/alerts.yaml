# Tests of dist/alerts.yaml, for "promtool test rules". The suite install shows that the programs export these series.
rule_files: [../dist/alerts.yaml]
tests:
  - name: a sound installation, with short troubles, raises nothing
    input_series:
      - {series: 'up{job="ovnlb", instance="a"}', values: 1x9 0x2 1x48}
      - {series: 'ovnlb_leader{instance="a"}', values: 1x9 0 1x49}
      - {series: 'ovnlb_leader{instance="b"}', values: 0x19 1 0x39}
      - {series: 'ovnlb_connected{instance="a", peer="northbound"}', values: 1x29 0 1x29}
      - {series: 'ovnlb_transactions_total{result="committed"}', values: 0+60x60}
      - {series: 'ovnlb_programming_duration_seconds_bucket{le="1"}', values: 0+60x60}
      - {series: 'ovnlb_programming_duration_seconds_bucket{le="+Inf"}', values: 0+60x60}
      - {series: ovnlb_lagging_nodes, values: 0x9 3 0x49}
      - {series: ovnlb_queue_depth, values: 0x9 10000x1 0x48}
      - {series: ovnlb_repairs_total, values: 7x60}
      - {series: 'ovnlb_problems{reason="NotSteered"}', values: 1x60}
      - {series: 'ovnlb_daemon_bundles_total{instance="n", result="failed"}', values: 0x9 1x50}
      - {series: 'ovnlb_checked_backends{verdict="passing"}', values: 5x60}
      - {series: 'ovnlb_checked_backends{verdict="failing"}', values: 0x9 1x4 0x45}
    promql_expr_test:
      - {eval_time: 1h, expr: 'count_over_time(ALERTS{alertstate="firing"}[1h])', exp_samples: []}

  - name: a lagging node is told of after two minutes, until it has caught up
    input_series:
      - {series: 'ovnlb_lagging_nodes{instance="leader"}', values: 0 2x4 0}
      - {series: 'ovnlb_lagging_nodes{instance="standby"}', values: 0x6}
    alert_rule_test:
      - {eval_time: 2m, alertname: OvnlbNodesLagging}
      - eval_time: 3m
        alertname: OvnlbNodesLagging
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: 2 nodes have not applied OVN's latest changes.
              description: Their clients may be sent to backends that have gone. kubectl ovnlb doctor names the nodes.
      - {eval_time: 6m, alertname: OvnlbNodesLagging}

  - name: no controller runs
    promql_expr_test:
      - eval_time: 2m
        expr: &firing 'count by (alertname) (ALERTS{alertstate="firing"})'
        exp_samples: [{labels: '{alertname="OvnlbNoLeader"}', value: 1}]

  - name: each lasting trouble raises its alert
    input_series:
      - {series: 'up{job="ovnlb", instance="n"}', values: 0x30}
      - {series: 'ovnlb_leader{instance="a"}', values: 1x30}
      - {series: 'ovnlb_leader{instance="b"}', values: 1x30}
      - {series: 'ovnlb_connected{instance="a", peer="northbound"}', values: 0x30}
      - {series: 'ovnlb_transactions_total{result="failed"}', values: 0+1x30}
      - {series: 'ovnlb_programming_duration_seconds_bucket{le="1"}', values: 0x30}
      - {series: 'ovnlb_programming_duration_seconds_bucket{le="10"}', values: 0+1x30}
      - {series: 'ovnlb_programming_duration_seconds_bucket{le="+Inf"}', values: 0+1x30}
      - {series: ovnlb_queue_depth, values: 101x30}
      - {series: ovnlb_repairs_total, values: 0x20 1x9}
      - {series: 'ovnlb_problems{reason="InvalidSpec"}', values: 1x30}
      - {series: 'ovnlb_findings{check="northd"}', values: 1x30}
      - {series: 'ovnlb_daemon_bundles_total{instance="n", result="failed"}', values: 0+1x30}
      - {series: 'ovnlb_daemon_integration_failures_total{instance="m"}', values: 0+1x30}
      - {series: 'ovnlb_daemon_problems{instance="n"}', values: 1x30}
      - {series: 'ovnlb_checked_backends{verdict="failing"}', values: 1x30}
      - {series: 'ovnlb_checked_backends{verdict="unchecked"}', values: 1x30}
    promql_expr_test:
      - eval_time: 30m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="OvnlbSeveralLeaders"}', value: 1}
          - {labels: '{alertname="OvnlbDown"}', value: 1}
          - {labels: '{alertname="OvnlbLeaderCannotWrite"}', value: 1}
          - {labels: '{alertname="OvnlbDisconnected"}', value: 1}
          - {labels: '{alertname="OvnlbTransactionsFailing"}', value: 1}
          - {labels: '{alertname="OvnlbProgrammingSlow"}', value: 1}
          - {labels: '{alertname="OvnlbQueueBacklog"}', value: 1}
          - {labels: '{alertname="OvnlbRowsRepaired"}', value: 1}
          - {labels: '{alertname="OvnlbObjectsRefused"}', value: 1}
          - {labels: '{alertname="OvnlbInstallationProblem"}', value: 1}
          - {labels: '{alertname="OvnlbFlowsFailing"}', value: 2}
          - {labels: '{alertname="OvnlbNodeNotSteering"}', value: 1}
          - {labels: '{alertname="OvnlbBackendsFailing"}', value: 1}
          - {labels: '{alertname="OvnlbBackendsUnchecked"}', value: 1}
