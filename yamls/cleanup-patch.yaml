# Turns the DaemonSet ovnlb-daemon into one that removes each node's flows and then idles. See docs/migrate.md.
# A node's old pod is gone before its new one starts, and the new one is ready only once the hook has succeeded.
spec:
  # A node that is down would otherwise hold up the others.
  updateStrategy: {rollingUpdate: {maxUnavailable: 100%}}
  template:
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: daemon
          command: [sleep, infinity]
          args: null
          livenessProbe: null
          readinessProbe: null
          lifecycle:
            postStart:
              exec:
                command: [ovnlb-daemon, cleanup, --yes]
