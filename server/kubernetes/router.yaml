# The router finds the replicas by their label, so it follows the autoscaler.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: griffin-router
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: griffin-router
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: griffin-router
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: griffin-router}
subjects:
  - {kind: ServiceAccount, name: griffin-router}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: griffin-router
spec:
  replicas: 2 # Hashing needs no shared state.
  selector:
    matchLabels: {app: griffin-router}
  template:
    metadata:
      labels: {app: griffin-router}
    spec:
      serviceAccountName: griffin-router
      securityContext: {runAsNonRoot: true, runAsUser: 10001}
      containers:
        - name: router
          image: griffin-serve:router
          args:
            - --service-discovery
            - --selector=app=griffin-serve
            - --service-discovery-port=8000
            - --service-discovery-namespace=$(NAMESPACE)
          env:
            - name: NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
          ports:
            - {name: http, containerPort: 30000}
          resources:
            requests: {cpu: "1", memory: 512Mi}
          readinessProbe:
            tcpSocket: {port: http}
---
apiVersion: v1
kind: Service
metadata:
  name: griffin-router
spec:
  selector: {app: griffin-router}
  ports:
    - {name: http, port: 80, targetPort: http}
