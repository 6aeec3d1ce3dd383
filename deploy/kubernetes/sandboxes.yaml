# The namespace for sandbox pods. Keep nothing else in it.
apiVersion: v1
kind: Namespace
metadata:
  name: cellar-sandboxes
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
# Sandboxes need no network: Cellar reaches them through the API server.
# This has NO EFFECT unless the cluster's CNI plugin enforces NetworkPolicy.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: deny-all
  namespace: cellar-sandboxes
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
---
# The cap on sandboxes and spares, for all replicas together.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: sandboxes
  namespace: cellar-sandboxes
spec:
  hard:
    pods: "100"
---
# All that Cellar asks of the cluster.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: cellar
  namespace: cellar-sandboxes
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, get, list, watch, patch, delete]
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [create, get] # get is for WebSocket
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create, get, list, update, delete]
