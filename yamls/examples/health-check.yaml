# A VIP for KubeVirt machines, with an HTTP health check and a canary.
#
# The rule takes the machines whose template has the label app: billing. Each node's daemon asks
# its own for /healthz on port 8081, and one that fails or hangs gets no new connection.
apiVersion: kubeovn.io/v1
kind: SwitchLBRule
metadata:
  name: billing
  annotations:
    ovnlb.io/health-check.httpGet.path: /healthz
    ovnlb.io/health-check.httpGet.port: "8081"
    ovnlb.io/health-check.periodSeconds: "1"
    ovnlb.io/health-check.failureThreshold: "2"
    ovnlb.io/health-check.successThreshold: "1"
    # Beside two other machines, the canary gets a fifth of the connections. The weight 0 would drain it.
    ovnlb.io/weights: "vm/billing-canary=1, *=2"
spec:
  vip: 203.0.113.20
  namespace: default
  selector:
    - app:billing
  ports:
    - name: http
      port: 80
      targetPort: 80
      protocol: TCP
