# RecurrentGemma 9B on GKE, with one v5e:2x2 host for each replica. docs/deployment.md has the steps.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: griffin-serve
spec:
  selector:
    matchLabels: {app: griffin-serve}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata:
      labels: {app: griffin-serve}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8000"
    spec:
      nodeSelector:
        cloud.google.com/gke-tpu-accelerator: tpu-v5-lite-podslice
        cloud.google.com/gke-tpu-topology: 2x2
      # A service named griffin-serve would otherwise add GRIFFIN_* variables of its own.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 45 # The pause below, and then --drain-timeout.
      securityContext: {runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001}
      containers:
        - name: server
          image: griffin-serve:tpu
          args: [serve, google/recurrentgemma-9b-it, --tensor-parallel-size, "4"]
          env:
            - name: HF_TOKEN
              valueFrom:
                secretKeyRef: {name: griffin-serve, key: hf-token}
          ports:
            - {name: http, containerPort: 8000}
          resources:
            requests: {cpu: "8", memory: 48Gi}
            limits: {google.com/tpu: "4", memory: 48Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          startupProbe: # The port opens only after the download and the compilation.
            httpGet: {path: /health, port: http}
            periodSeconds: 5
            failureThreshold: 360
          readinessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe: # Slower than a drain, during which /health says 503.
            httpGet: {path: /health, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            preStop: # The router stops sending before the server starts refusing.
              exec: {command: [sleep, "5"]}
          volumeMounts:
            - {name: cache, mountPath: /home/griffin/.cache}
      volumes:
        - {name: cache, emptyDir: {}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: griffin-serve
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: griffin-serve}
---
# It needs an adapter that offers Prometheus's series as custom metrics, such as prometheus-adapter.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: griffin-serve
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: griffin-serve}
  minReplicas: 2
  maxReplicas: 8
  metrics:
    - type: Pods
      pods:
        metric: {name: griffin_num_requests_waiting}
        target: {type: AverageValue, averageValue: "4"}
    - type: Pods # An empty queue alone would scale down replicas that are nearly full.
      pods:
        metric: {name: griffin_kv_cache_usage_perc}
        target: {type: AverageValue, averageValue: 800m}
  behavior:
    scaleDown: # A replica takes its conversations' snapshots with it.
      stabilizationWindowSeconds: 600
