# Two replicas of `cellar serve`. They start once the Secret `cellar` has a `token`.
apiVersion: v1
kind: Namespace
metadata:
  name: cellar
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: cellar
  namespace: cellar
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: cellar
  namespace: cellar-sandboxes
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: cellar}
subjects:
  - {kind: ServiceAccount, name: cellar, namespace: cellar}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: cellar
  namespace: cellar
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: cellar}
  template:
    metadata:
      labels: {app.kubernetes.io/name: cellar}
    spec:
      serviceAccountName: cellar
      enableServiceLinks: false # they would set variables named CELLAR_*
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: cellar
          image: registry.example/cellar:1 # built from deploy/Dockerfile
          args:
            - serve
            - --backend=kubernetes
            - --image=registry.example/cellar-sandbox:1 # built from deploy/sandbox
            - --listen=:8700
            - --server-name=cellar.cellar
            - --server-name=cellar.cellar.svc
            - --server-name=cellar.cellar.svc.cluster.local
          env:
            - name: CELLAR_TOKEN
              valueFrom:
                secretKeyRef: {name: cellar, key: token}
          envFrom:
            # For snapshots and pauses: CELLAR_KUBE_BUCKET, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.
            - secretRef: {name: cellar-bucket, optional: true}
          ports:
            - {name: http, containerPort: 8700}
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: tmp
          emptyDir: {sizeLimit: 1536Mi} # 16 parts of saved state, and the rest
---
apiVersion: v1
kind: Service
metadata:
  name: cellar
  namespace: cellar
spec:
  selector: {app.kubernetes.io/name: cellar}
  sessionAffinity: ClientIP # an MCP session lives in one replica; sandboxes need no affinity
  ports:
    - {name: http, port: 8700, targetPort: http}
