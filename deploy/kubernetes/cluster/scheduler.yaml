apiVersion: apps/v1
kind: Deployment
metadata:
  name: rpdask-scheduler
spec:
  replicas: 1
  strategy: {type: Recreate} # two schedulers behind one service would split the workers
  selector:
    matchLabels: {app: rpdask, role: scheduler}
  template:
    metadata:
      labels: {app: rpdask, role: scheduler}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000, fsGroupChangePolicy: OnRootMismatch}
      containers:
        - name: scheduler
          image: rpdask:local
          securityContext: {allowPrivilegeEscalation: false}
          command: [dask, scheduler, --port, "8786", --dashboard-address, "127.0.0.1:8787"]
          ports:
            - {name: scheduler, containerPort: 8786}
          readinessProbe:
            tcpSocket: {port: scheduler}
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 2Gi}
