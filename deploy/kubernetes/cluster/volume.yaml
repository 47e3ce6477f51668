apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: rpdask-data
spec:
  accessModes: [ReadWriteMany] # set storageClassName if the default class cannot do this
  resources:
    requests: {storage: 100Gi}
