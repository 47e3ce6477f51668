# The scheduler and workers run any code that they are sent, so only rpdask's pods in this namespace may reach them.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: rpdask
spec:
  podSelector:
    matchLabels: {app: rpdask}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: rpdask}
