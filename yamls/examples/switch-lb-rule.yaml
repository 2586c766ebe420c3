# A VIP of your own choosing for two nginx pods.
#
# With the chart's value preferLocal=true, a client on a node that has one of the pods
# reaches that pod. A client elsewhere reaches either, and sticks to it.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: nginx
  namespace: default
spec:
  replicas: 2
  selector:
    matchLabels:
      app: nginx
  template:
    metadata:
      labels:
        app: nginx
    spec:
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app: nginx
      containers:
        - name: nginx
          image: nginx:stable-alpine
          ports:
            - containerPort: 80
---
apiVersion: kubeovn.io/v1
kind: SwitchLBRule
metadata:
  name: nginx
spec:
  # Any address outside the clients' subnet that nothing else uses.
  vip: 203.0.113.10
  namespace: default
  sessionAffinity: ClientIP
  selector:
    # A string: with a space after the colon, YAML would read a map.
    - app:nginx
  ports:
    - name: http
      port: 80
      targetPort: 80
      protocol: TCP
