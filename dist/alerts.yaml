# Prometheus alert rules for one cluster, whose pods are scraped under job="ovnlb".
groups:
  - name: ovnlb
    rules:
      - alert: OvnlbNoLeader
        expr: sum(ovnlb_leader) == 0 or absent(ovnlb_leader)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No ovnlb controller leads.
          description: VIPs keep their last backends and no change reaches OVN. Read the controllers' logs.
      - alert: OvnlbSeveralLeaders
        expr: sum(ovnlb_leader) > 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Several ovnlb controllers lead.
          description: They do not share a Lease, or run with --leader-elect=false. Remove the extra installation.
      - alert: OvnlbDown
        expr: up{job="ovnlb"} == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The ovnlb pod at {{ $labels.instance }} does not answer.
          description: If it is a daemon, its node's flows no longer follow the Services.
      - alert: OvnlbLeaderCannotWrite
        expr: ovnlb_connected{peer="northbound"} == 0 and on (instance) ovnlb_leader == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The leading ovnlb controller cannot reach OVN's northbound database.
          description: No change reaches OVN. Check ovn-central, OVN_DB_IPS and the TLS Secret.
      - alert: OvnlbDisconnected
        expr: ovnlb_connected == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has no connection to {{ $labels.peer }}."
          description: The pod's log gives the cause.
      - alert: OvnlbTransactionsFailing
        expr: sum(rate(ovnlb_transactions_total{result!="committed"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Writes to the northbound database keep failing.
          description: The leader's log names the owner and the error.
      - alert: OvnlbProgrammingSlow
        expr: histogram_quantile(0.99, sum by (le) (rate(ovnlb_programming_duration_seconds_bucket[10m]))) > 5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Endpoint changes take {{ $value | humanizeDuration }} to reach OVN.
          description: Compare the transaction time with the queue depth to see whether the database or the controller is slow.
      - alert: OvnlbNodesLagging
        expr: max(ovnlb_lagging_nodes) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} nodes have not applied OVN's latest changes."
          description: Their clients may be sent to backends that have gone. kubectl ovnlb doctor names the nodes.
      - alert: OvnlbQueueBacklog
        expr: min_over_time(ovnlb_queue_depth[5m]) > 100
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} Services and rules wait for a sync."
          description: The controller is not keeping up with the cluster's changes.
      - alert: OvnlbRowsRepaired
        expr: sum(rate(ovnlb_repairs_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Something else changed ovnlb's rows, and they were repaired.
          description: The usual cause is a start of kube-ovn-controller, on v1.14 or with its balancer on. Run kubectl ovnlb doctor.
      - alert: OvnlbObjectsRefused
        expr: sum by (reason) (ovnlb_problems{reason=~"InvalidSpec|LimitExceeded|AddressConflict|ServiceNameTaken|WriteFailed"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Services or rules are not served as written ({{ $labels.reason }}).
          description: Their Events say why, as does kubectl ovnlb explain.
      - alert: OvnlbInstallationProblem
        expr: sum by (check) (ovnlb_findings) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The installation fails the check {{ $labels.check }}.
          description: Run kubectl ovnlb doctor for the cause and the fix.
      - alert: OvnlbFlowsFailing
        expr: rate(ovnlb_daemon_bundles_total{result="failed"}[5m]) > 0 or rate(ovnlb_daemon_integration_failures_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The daemon at {{ $labels.instance }} cannot write its flows.
          description: Its log has the error of ovs-ofctl.
      - alert: OvnlbNodeNotSteering
        expr: ovnlb_daemon_problems > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The daemon at {{ $labels.instance }} cannot steer a Subnet.
          description: Its log names the Subnet and what is missing.
      - alert: OvnlbBackendsFailing
        expr: sum(ovnlb_checked_backends{verdict="failing"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} backends of rules keep failing their health checks."
          description: kubectl ovnlb list -A shows the rules with backends out, and kubectl ovnlb explain says why.
      - alert: OvnlbBackendsUnchecked
        expr: sum(ovnlb_checked_backends{verdict="unchecked"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} backends of rules that ask for health checks are not checked."
          description: They would keep their traffic if they failed. kubectl ovnlb doctor says whether their nodes have a daemon.
