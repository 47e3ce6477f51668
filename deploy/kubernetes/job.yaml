apiVersion: batch/v1
kind: Job
metadata:
  name: rpdask-fit
spec:
  backoffLimit: 3 # a fit that was killed resumes from its checkpoint
  podFailurePolicy:
    rules:
      - action: FailJob # a mistake (2) or an unmet requirement (3) would only recur
        onExitCodes: {containerName: driver, operator: In, values: [2, 3]}
  template:
    metadata:
      labels: {app: rpdask, role: driver}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000, fsGroupChangePolicy: OnRootMismatch}
      restartPolicy: Never
      containers:
        - name: driver
          image: rpdask:local
          securityContext: {allowPrivilegeEscalation: false}
          command: [rpdask, fit, /data/train.zarr, /data/model]
          args: [--scheduler, "tcp://rpdask-scheduler:8786", --scratch, /data/scratch]
          resources:
            requests: {cpu: "2", memory: 4Gi}
            limits: {memory: 4Gi}
          volumeMounts:
            - {name: data, mountPath: /data}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: rpdask-data}
