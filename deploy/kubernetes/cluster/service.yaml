apiVersion: v1
kind: Service
metadata:
  name: rpdask-scheduler
spec:
  type: ClusterIP
  selector: {app: rpdask, role: scheduler}
  ports:
    - {name: scheduler, port: 8786, targetPort: scheduler}
