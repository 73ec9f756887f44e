# Scoring a Kafka topic, and the monitor, beside the service in kubernetes.yaml.
#
# Build the image with `docker build -f deploy/Dockerfile -t evenscore:1 .`, and put the bundle on a volume
# `credit-bundles`, with a link to it called `current`. Moving that link rolls out another bundle to both.
# Have Prometheus give each `app` label a job of its own, and load the rules from `evenscore provision`.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: credit-stream
spec:
  replicas: 2
  selector:
    matchLabels: {app: credit-stream}
  template:
    metadata:
      labels: {app: credit-stream}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "3000"
    spec:
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, runAsUser: 1034, runAsGroup: 1034, fsGroup: 1034}
      volumes:
        - name: bundles
          persistentVolumeClaim: {claimName: credit-bundles, readOnly: true}
        - name: data
          persistentVolumeClaim: {claimName: credit-data}
      containers:
        - name: stream
          image: evenscore:1
          args:
            - stream
            - /bundles/current
            - --from=kafka://kafka:9092/credit-requests
            - --to=kafka://kafka:9092/credit-results
            - --log=/data/decisions
            - --port=3000
            - --watch
          env:
            - {name: EVENSCORE_HOST, value: 0.0.0.0}
            - {name: EVENSCORE_EVENTS, value: "kafka://kafka:9092/credit-scores"}
            - {name: EVENSCORE_JSON_LOGS, value: "true"}
          ports:
            - {name: http, containerPort: 3000}
          volumeMounts:
            - {name: bundles, mountPath: /bundles, readOnly: true}
            - {name: data, mountPath: /data}
          startupProbe:
            httpGet: {path: /livez, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /livez, port: http}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: credit-monitor
spec:
  replicas: 2
  selector:
    matchLabels: {app: credit-monitor}
  template:
    metadata:
      labels: {app: credit-monitor}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, runAsUser: 1034, runAsGroup: 1034, fsGroup: 1034}
      volumes:
        - name: bundles
          persistentVolumeClaim: {claimName: credit-bundles, readOnly: true}
      containers:
        - name: monitor
          image: evenscore:1
          args:
            - monitor
            - /bundles/current
            - --group-events=kafka://kafka:9092/credit-groups
            - --consumer-group=credit-monitor
          env:
            - {name: EVENSCORE_HOST, value: 0.0.0.0}
            - {name: EVENSCORE_EVENTS, value: "kafka://kafka:9092/credit-scores"}
            - {name: EVENSCORE_JSON_LOGS, value: "true"}
          ports:
            - {name: http, containerPort: 9464}
          volumeMounts:
            - {name: bundles, mountPath: /bundles, readOnly: true}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
