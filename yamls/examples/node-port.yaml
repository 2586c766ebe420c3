# A node port whose clients stay on the node that they call, and keep their address.
#
# With the chart's value kubeProxyReplacement=true, ovnlb serves it, also to other nodes.
# Without that value it is kube-proxy's.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: edge
  namespace: default
spec:
  replicas: 2
  selector:
    matchLabels:
      app: edge
  template:
    metadata:
      labels:
        app: edge
    spec:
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
  name: edge
  namespace: default
spec:
  type: NodePort
  externalTrafficPolicy: Local
  selector:
    app: edge
  ports:
    - port: 80
      targetPort: http
      nodePort: 30080
