apiVersion: apps/v1
kind: Deployment
metadata:
  name: rpdask-worker
spec:
  replicas: 2
  selector:
    matchLabels: {app: rpdask, role: worker}
  template:
    metadata:
      labels: {app: rpdask, role: worker}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000, fsGroupChangePolicy: OnRootMismatch}
      containers:
        - name: worker
          image: rpdask:local
          securityContext: {allowPrivilegeEscalation: false}
          command: [dask, worker, "tcp://rpdask-scheduler:8786"]
          args: [--nthreads, "2", --memory-limit, 4GB, --dashboard-address, "127.0.0.1:0"]
          resources:
            requests: {cpu: "2", memory: 4Gi}
            limits: {memory: 4Gi}
          volumeMounts:
            - {name: data, mountPath: /data}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: rpdask-data}
