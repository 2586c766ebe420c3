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
    # Each package lists those of ours that it may import. docs/architecture.md explains the layers.
    depguard:
      rules:
        everywhere:
          deny:
            - {pkg: github.com/kubeovn, desc: Kube-OVN's module is not a dependency}
            - {pkg: go.universe.tf/metallb, desc: MetalLB's module is not a dependency}
        commands:
          files: ["**/cmd/**/*.go", "!$test"]
          deny:
            - {pkg: github.com/ovnlb/ovnlb/test, desc: the programs do not use test code}
        pure:
          files: ["**/pkg/{apis,lb,headless,object,source,resolve,plan,upkeep,decide,flow,conntrack,doctor,explain,migrate,vpcdns}/*.go", "!$test"]
          list-mode: lax
          allow: [github.com/ovnlb/ovnlb/pkg]
          deny:
            - {pkg: github.com/, desc: the pure layer uses only itself and API types}
            - {pkg: k8s.io/client-go, desc: the pure layer has no clients}
            - {pkg: k8s.io/klog, desc: the pure layer does not log}
            - {pkg: log, desc: the pure layer does not log}
            - {pkg: os, desc: the pure layer does no I/O}
            - {pkg: net/http, desc: the pure layer does no I/O}
        # A package that has no rule of its own below may import none of ours.
        unlisted:
          files:
            - "**/pkg/**/*.go"
            - "!**/pkg/{apis,lb,headless,object,source,resolve,plan,upkeep,decide,flow,conntrack,doctor,explain,migrate,vpcdns}/*.go"
            - "!**/pkg/{kube,ovsrpc,northbound,southbound,bridge,manifest,confirm}/*.go"
            - "!**/pkg/{serve,config,install,controller,daemon,cli}/*.go"
            - "!$test"
          deny: &arrows
            - {pkg: github.com/ovnlb/ovnlb, desc: the architecture has no such arrow}
        apis:
          files: ["**/pkg/apis/*.go", "!$test"]
          deny: *arrows
        lb:
          files: ["**/pkg/lb/*.go", "!$test"]
          deny: *arrows
        headless:
          files: ["**/pkg/headless/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/ovnlb/ovnlb/pkg/apis$
            - github.com/ovnlb/ovnlb/pkg/lb$
          deny: *arrows
        object:
          files: ["**/pkg/object/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/ovnlb/ovnlb/pkg/apis$
            - github.com/ovnlb/ovnlb/pkg/headless$
            - github.com/ovnlb/ovnlb/pkg/lb$
          deny: *arrows
        source:
          files: ["**/pkg/source/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/ovnlb/ovnlb/pkg/lb$
            - github.com/ovnlb/ovnlb/pkg/object$
          deny: *arrows
        resolve:
          files: ["**/pkg/resolve/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/ovnlb/ovnlb/pkg/apis$
            - github.com/ovnlb/ovnlb/pkg/headless$
            - github.com/ovnlb/ovnlb/pkg/lb$
            - github.com/ovnlb/ovnlb/pkg/object$
          deny: *arrows
        plan:
          files: ["**/pkg/plan/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/ovnlb/ovnlb/pkg/lb$
          deny: *arrows
        upkeep:
          files: ["**/pkg/upkeep/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/ovnlb/ovnlb/pkg/apis$
            - github.com/ovnlb/ovnlb/pkg/headless$
            - github.com/ovnlb/ovnlb/pkg/lb$
            - github.com/ovnlb/ovnlb/pkg/object$
          deny: *arrows
        decide:
          files: ["**/pkg/decide/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/ovnlb/ovnlb/pkg/lb$
            - github.com/ovnlb/ovnlb/pkg/object$
            - github.com/ovnlb/ovnlb/pkg/plan$
            - github.com/ovnlb/ovnlb/pkg/resolve$
            - github.com/ovnlb/ovnlb/pkg/upkeep$
          deny: *arrows
        flow:
          files: ["**/pkg/flow/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/ovnlb/ovnlb/pkg/apis$
            - github.com/ovnlb/ovnlb/pkg/decide$
            - github.com/ovnlb/ovnlb/pkg/headless$
            - github.com/ovnlb/ovnlb/pkg/lb$
            - github.com/ovnlb/ovnlb/pkg/object$
            - github.com/ovnlb/ovnlb/pkg/plan$
          deny: *arrows
        conntrack:
          files: ["**/pkg/conntrack/*.go", "!$test"]
          deny: *arrows
        doctor:
          files: ["**/pkg/doctor/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/ovnlb/ovnlb/pkg/lb$
            - github.com/ovnlb/ovnlb/pkg/object$
            - github.com/ovnlb/ovnlb/pkg/plan$
            - github.com/ovnlb/ovnlb/pkg/source$
          deny: *arrows
        explain:
          files: ["**/pkg/explain/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/ovnlb/ovnlb/pkg/apis$
            - github.com/ovnlb/ovnlb/pkg/doctor$
            - github.com/ovnlb/ovnlb/pkg/lb$
            - github.com/ovnlb/ovnlb/pkg/object$
            - github.com/ovnlb/ovnlb/pkg/plan$
            - github.com/ovnlb/ovnlb/pkg/source$
          deny: *arrows
        migrate:
          files: ["**/pkg/migrate/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/ovnlb/ovnlb/pkg/doctor$
            - github.com/ovnlb/ovnlb/pkg/lb$
            - github.com/ovnlb/ovnlb/pkg/object$
          deny: *arrows
        vpcdns:
          files: ["**/pkg/vpcdns/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/ovnlb/ovnlb/pkg/apis$
            - github.com/ovnlb/ovnlb/pkg/lb$
            - github.com/ovnlb/ovnlb/pkg/object$
          deny: *arrows
        kube:
          files: ["**/pkg/kube/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/ovnlb/ovnlb/pkg/apis$
            - github.com/ovnlb/ovnlb/pkg/headless$
            - github.com/ovnlb/ovnlb/pkg/object$
            - github.com/ovnlb/ovnlb/pkg/source$
          deny: *arrows
        ovsrpc:
          files: ["**/pkg/ovsrpc/*.go", "!$test"]
          deny: *arrows
        northbound:
          files: ["**/pkg/northbound/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/ovnlb/ovnlb/pkg/lb$
            - github.com/ovnlb/ovnlb/pkg/ovsrpc$
            - github.com/ovnlb/ovnlb/pkg/plan$
          deny: *arrows
        southbound:
          files: ["**/pkg/southbound/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/ovnlb/ovnlb/pkg/lb$
            - github.com/ovnlb/ovnlb/pkg/ovsrpc$
            - github.com/ovnlb/ovnlb/pkg/plan$
          deny: *arrows
        bridge:
          files: ["**/pkg/bridge/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/ovnlb/ovnlb/pkg/flow$
            - github.com/ovnlb/ovnlb/pkg/lb$
            - github.com/ovnlb/ovnlb/pkg/ovsrpc$
          deny: *arrows
        manifest:
          files: ["**/pkg/manifest/*.go", "!$test"]
          deny: *arrows
        confirm:
          files: ["**/pkg/confirm/*.go", "!$test"]
          deny: *arrows
        serve:
          files: ["**/pkg/serve/*.go", "!$test"]
          deny: *arrows
        config:
          files: ["**/pkg/config/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/ovnlb/ovnlb/pkg/lb$
            - github.com/ovnlb/ovnlb/pkg/object$
            - github.com/ovnlb/ovnlb/pkg/ovsrpc$
            - github.com/ovnlb/ovnlb/pkg/plan$
            - github.com/ovnlb/ovnlb/pkg/serve$
          deny: *arrows
        install:
          files: ["**/pkg/install/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/ovnlb/ovnlb/pkg/apis$
            - github.com/ovnlb/ovnlb/pkg/config$
            - github.com/ovnlb/ovnlb/pkg/doctor$
            - github.com/ovnlb/ovnlb/pkg/migrate$
            - github.com/ovnlb/ovnlb/pkg/northbound$
            - github.com/ovnlb/ovnlb/pkg/object$
            - github.com/ovnlb/ovnlb/pkg/ovsrpc$
            - github.com/ovnlb/ovnlb/pkg/southbound$
          deny: *arrows
        controller:
          files: ["**/pkg/controller/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/ovnlb/ovnlb/pkg/apis$
            - github.com/ovnlb/ovnlb/pkg/config$
            - github.com/ovnlb/ovnlb/pkg/decide$
            - github.com/ovnlb/ovnlb/pkg/doctor$
            - github.com/ovnlb/ovnlb/pkg/headless$
            - github.com/ovnlb/ovnlb/pkg/kube$
            - github.com/ovnlb/ovnlb/pkg/lb$
            - github.com/ovnlb/ovnlb/pkg/northbound$
            - github.com/ovnlb/ovnlb/pkg/object$
            - github.com/ovnlb/ovnlb/pkg/ovsrpc$
            - github.com/ovnlb/ovnlb/pkg/plan$
            - github.com/ovnlb/ovnlb/pkg/resolve$
            - github.com/ovnlb/ovnlb/pkg/serve$
            - github.com/ovnlb/ovnlb/pkg/source$
            - github.com/ovnlb/ovnlb/pkg/southbound$
            - github.com/ovnlb/ovnlb/pkg/upkeep$
            - github.com/ovnlb/ovnlb/pkg/vpcdns$
          deny: *arrows
        daemon:
          files: ["**/pkg/daemon/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/ovnlb/ovnlb/pkg/apis$
            - github.com/ovnlb/ovnlb/pkg/bridge$
            - github.com/ovnlb/ovnlb/pkg/config$
            - github.com/ovnlb/ovnlb/pkg/conntrack$
            - github.com/ovnlb/ovnlb/pkg/flow$
            - github.com/ovnlb/ovnlb/pkg/kube$
            - github.com/ovnlb/ovnlb/pkg/lb$
            - github.com/ovnlb/ovnlb/pkg/object$
            - github.com/ovnlb/ovnlb/pkg/ovsrpc$
            - github.com/ovnlb/ovnlb/pkg/serve$
            - github.com/ovnlb/ovnlb/pkg/source$
          deny: *arrows
        cli:
          files: ["**/pkg/cli/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/ovnlb/ovnlb/pkg/apis$
            - github.com/ovnlb/ovnlb/pkg/config$
            - github.com/ovnlb/ovnlb/pkg/confirm$
            - github.com/ovnlb/ovnlb/pkg/decide$
            - github.com/ovnlb/ovnlb/pkg/doctor$
            - github.com/ovnlb/ovnlb/pkg/explain$
            - github.com/ovnlb/ovnlb/pkg/flow$
            - github.com/ovnlb/ovnlb/pkg/install$
            - github.com/ovnlb/ovnlb/pkg/kube$
            - github.com/ovnlb/ovnlb/pkg/lb$
            - github.com/ovnlb/ovnlb/pkg/manifest$
            - github.com/ovnlb/ovnlb/pkg/migrate$
            - github.com/ovnlb/ovnlb/pkg/northbound$
            - github.com/ovnlb/ovnlb/pkg/object$
            - github.com/ovnlb/ovnlb/pkg/ovsrpc$
            - github.com/ovnlb/ovnlb/pkg/plan$
            - github.com/ovnlb/ovnlb/pkg/serve$
            - github.com/ovnlb/ovnlb/pkg/source$
            - github.com/ovnlb/ovnlb/pkg/southbound$
            - github.com/ovnlb/ovnlb/pkg/upkeep$
          deny: *arrows
  exclusions:
    rules:
      - path-except: ^pkg/(apis|lb|headless|object|source|resolve|plan|upkeep|decide|flow|conntrack|doctor|explain|migrate|vpcdns)/
        linters: [forbidigo]
      # Ginkgo and Gomega are made to be imported with a dot.
      - path: ^(test|hack)/
        text: "ST1001:"
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
