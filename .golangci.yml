version: "2"
run:
  timeout: 30m
linters:
  default: standard
  enable: [bodyclose, copyloopvar, depguard, durationcheck, errorlint, forbidigo, gocheckcompilerdirectives, misspell, nolintlint, unconvert, wastedassign]
  settings:
    nolintlint:
      require-explanation: true
      require-specific: true
    forbidigo:
      forbid:
        - pattern: ^time\.(Now|Since|Until|After|AfterFunc|Sleep|Tick|NewTimer|NewTicker)$
          msg: pure packages have no clock
    # These rules hold the arrows of docs/architecture.md:
    #   lb <- cluster <- resolve <- (ovn, node) <- (controller, daemon, cli)
    # Go's own ban on import cycles holds the rest.
    depguard:
      rules:
        everywhere:
          deny:
            - {pkg: github.com/kubeovn, desc: Kube-OVN's module is not a dependency}
            - {pkg: go.universe.tf/metallb, desc: MetalLB's module is not a dependency}
        source:
          files: ["**/cmd/**/*.go", "**/pkg/**/*.go", "!$test"]
          deny:
            - {pkg: github.com/ovnlb/ovnlb/test, desc: the programs do not use test code}
        libraries:
          files: ["**/pkg/{lb,cluster,resolve,ovn,node,ovsdb,doctor,program}/**", "!$test"]
          deny:
            - {pkg: github.com/ovnlb/ovnlb/pkg/controller, desc: only a program imports a program}
            - {pkg: github.com/ovnlb/ovnlb/pkg/daemon, desc: only a program imports a program}
            - {pkg: github.com/ovnlb/ovnlb/pkg/cli, desc: only a program imports a program}
        no-rows:
          files: ["**/pkg/{lb,cluster,resolve,node,daemon,ovsdb,program}/**", "!$test"]
          deny:
            - {pkg: github.com/ovnlb/ovnlb/pkg/ovn, desc: neither the core nor the node knows OVN's rows}
            - {pkg: github.com/ovnlb/ovnlb/pkg/doctor, desc: doctor knows OVN's rows}
            - {pkg: github.com/ovnlb/ovnlb/pkg/controller, desc: the controller knows OVN's rows}
            - {pkg: github.com/ovnlb/ovnlb/pkg/cli, desc: the tool knows OVN's rows}
        no-flows:
          files: ["**/pkg/{lb,cluster,resolve,ovn,controller}/**", "!$test"]
          deny:
            - {pkg: github.com/ovnlb/ovnlb/pkg/node, desc: neither the core nor OVN's side knows a node's flows}
        pure:
          files:
            - "**/pkg/{lb,cluster,cluster/apis,resolve,ovn,node/underlay,node/host,node/conntrack,node/integration,node/openflow,node/traffic,doctor,cli/top,cli/explain,cli/migrate,program/agent/probe}/*.go"
            - "!$test"
          list-mode: lax
          allow: [github.com/ovnlb/ovnlb/pkg]
          deny:
            - {pkg: github.com/, desc: pure packages use only each other and API types}
            - {pkg: github.com/ovnlb/ovnlb/pkg/cluster/kube, desc: pure packages have no clients}
            - {pkg: github.com/ovnlb/ovnlb/pkg/ovsdb, desc: pure packages have no clients}
            - {pkg: k8s.io/client-go, desc: pure packages have no clients}
            - {pkg: k8s.io/klog, desc: pure packages do not log}
            - {pkg: log, desc: pure packages do not log}
            - {pkg: os, desc: pure packages do no I/O}
            - {pkg: net/http, desc: pure packages do no I/O}
  exclusions:
    rules:
      - path-except: ^pkg/(lb|cluster|cluster/apis|resolve|ovn|node/underlay|node/host|node/conntrack|node/integration|node/openflow|node/traffic|doctor|cli/top|cli/explain|cli/migrate|node/healthcheck|program/agent/probe)/[^/]+$
        linters: [forbidigo]
      # Ginkgo and Gomega are made to be imported with a dot.
      - path: ^(test|hack)/
        text: "ST1001:"
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
