# evenscore as a sidecar. The Service points at evenscore, which calls the model over the pod's loopback.
#
# Build the image from a bundle that was fitted against this model:
#   evenscore package bundle --name credit-evenscore
#   bentoml containerize credit-evenscore:latest --image-tag credit-evenscore:1
# Then name your own two images below, and make the token:
#   kubectl create secret generic credit-evenscore --from-literal=token=...
apiVersion: apps/v1
kind: Deployment
metadata:
  name: credit
spec:
  replicas: 2
  selector:
    matchLabels: {app: credit}
  template:
    metadata:
      labels: {app: credit}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "3000"
    spec:
      terminationGracePeriodSeconds: 30
      enableServiceLinks: false # Or a Service named evenscore would set EVENSCORE_PORT.
      securityContext: {fsGroup: 1034}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: credit-data}
      containers:
        - name: model
          image: credit-model:1
          # Have it listen on 127.0.0.1:8080, so that nothing outside the pod gets an unmitigated score.
          lifecycle:
            preStop:
              sleep: {seconds: 15} # Outlives evenscore's drain.
        - name: evenscore
          image: credit-evenscore:1
          args: [serve, --timeout-graceful-shutdown, "4"]
          ports:
            - {name: http, containerPort: 3000}
          env:
            - {name: BENTOML_HOST, value: 0.0.0.0}
            - {name: BENTOML_DO_NOT_TRACK, value: "true"}
            - {name: EVENSCORE_UPSTREAM, value: "http://127.0.0.1:8080/v2/models/credit/infer"}
            - {name: EVENSCORE_EVENTS, value: "kafka://kafka:9092/credit-scores"}
            - {name: EVENSCORE_SPOOL, value: /data/spool}
            - {name: EVENSCORE_LOG, value: /data/decisions}
            - {name: EVENSCORE_JSON_LOGS, value: "true"}
            - name: EVENSCORE_TOKEN
              valueFrom:
                secretKeyRef: {name: credit-evenscore, key: token}
          volumeMounts:
            - {name: data, mountPath: /data}
          startupProbe:
            httpGet: {path: /livez, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /livez, port: http}
            timeoutSeconds: 5
          readinessProbe: # Fails until the model answers the canary rows, and whenever it has changed.
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          lifecycle:
            preStop:
              sleep: {seconds: 5} # Lets the Service stop sending requests before the port closes.
          resources:
            requests: {cpu: "1", memory: 512Mi}
            limits: {memory: 1Gi}
          securityContext:
            # The user in a Bento's image. kubernetes-kafka.yaml runs as the same one, to share the log.
            runAsNonRoot: true
            runAsUser: 1034
            runAsGroup: 1034
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
---
apiVersion: v1
kind: Service
metadata:
  name: credit
spec:
  selector: {app: credit}
  ports:
    - {name: http, port: 8080, targetPort: http}
---
# The decision log and the spool. Replicas share them, and each sends the events that a dead one left.
# The spool needs a file system with working locks.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: credit-data
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 50Gi}
