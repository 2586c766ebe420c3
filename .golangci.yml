version: "2"
run:
  timeout: 10m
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
          msg: the pure layer has no clock
    # The layers: lb < source < plan < flow are pure, adapters use those, and loops use both.
    depguard:
      rules:
        everywhere:
          deny:
            - {pkg: github.com/kubeovn, desc: Kube-OVN's module is not a dependency}
            - {pkg: go.universe.tf/metallb, desc: MetalLB's module is not a dependency}
        pure:
          files: ["**/pkg/lb/*.go", "**/pkg/source/*.go", "**/pkg/plan/*.go", "**/pkg/flow/*.go", "**/pkg/doctor/*.go", "**/pkg/explain/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/ovnlb/ovnlb/pkg/apis
            - github.com/ovnlb/ovnlb/pkg/lb
            - github.com/ovnlb/ovnlb/pkg/source
            - github.com/ovnlb/ovnlb/pkg/plan
            - github.com/ovnlb/ovnlb/pkg/doctor
          deny:
            - {pkg: github.com/, desc: the pure layer uses only itself and API types}
            - {pkg: k8s.io/client-go, desc: the pure layer has no clients}
            - {pkg: k8s.io/klog, desc: the pure layer does not log}
            - {pkg: log, desc: the pure layer does not log}
            - {pkg: os, desc: the pure layer does no I/O}
            - {pkg: net/http, desc: the pure layer does no I/O}
        vocabulary:
          files: ["**/pkg/lb/*.go", "**/pkg/apis/*.go", "!$test"]
          deny:
            - {pkg: github.com/ovnlb, desc: lb and apis come first}
        adapters:
          files: ["**/pkg/kube/*.go", "**/pkg/ovsrpc/*.go", "**/pkg/northbound/*.go", "**/pkg/southbound/*.go", "**/pkg/bridge/*.go", "!$test"]
          deny:
            - {pkg: github.com/ovnlb/ovnlb/pkg/controller, desc: an adapter does not know its callers}
            - {pkg: github.com/ovnlb/ovnlb/pkg/daemon, desc: an adapter does not know its callers}
            - {pkg: github.com/ovnlb/ovnlb/pkg/cli, desc: an adapter does not know its callers}
            - {pkg: github.com/ovnlb/ovnlb/pkg/config, desc: an adapter does not know its callers}
        product:
          files: ["**/pkg/**/*.go", "**/cmd/**/*.go", "!$test"]
          deny:
            - {pkg: github.com/ovnlb/ovnlb/test, desc: the programs do not use test code}
  exclusions:
    rules:
      - path-except: ^pkg/(lb|source|plan|flow|doctor|explain)/
        linters: [forbidigo]
      # Ginkgo and Gomega are made to be imported with a dot.
      - path: ^test/
        text: "ST1001:"
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
