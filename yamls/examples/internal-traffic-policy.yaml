# A Service whose clients stay on their own node.
#
# With the chart's value preferLocal=true, a client on a node with no backend reaches
# any. Without it, or with strictInternalTrafficPolicy=true, that client's
# packets are dropped, as Kubernetes specifies.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: cache
  namespace: default
spec:
  replicas: 2
  selector:
    matchLabels:
      app: cache
  template:
    metadata:
      labels:
        app: cache
    spec:
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app: cache
      containers:
        - name: nginx
          image: nginx:stable-alpine
          ports:
            - name: http
              containerPort: 80
---
apiVersion: v1
kind: Service
metadata:
  name: cache
  namespace: default
spec:
  internalTrafficPolicy: Local
  selector:
    app: cache
  ports:
    - port: 80
      targetPort: http
