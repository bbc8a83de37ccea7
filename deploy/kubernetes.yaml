# A group of three daemons. The journals are stored in Kafka, and the volumes hold local copies.
# docs/deployment.md shows how to create the required Secret.
apiVersion: v1
kind: Service
metadata:
  name: hnstream
spec:
  selector: {app: hnstream}
  ports: [{name: http, port: 8400, targetPort: http}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: hnstream
spec:
  serviceName: hnstream
  replicas: 3
  minReadySeconds: 30
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: hnstream}
  template:
    metadata:
      labels: {app: hnstream}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8400"}
    spec:
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: hnstream}
      containers:
        - name: hnstream
          image: registry.example.com/hnstream:0.1.0
          env:
            - {name: HNSTREAM_KAFKA, value: "kafka:9092"}
            - {name: HNSTREAM_TOPIC, value: games}
            - {name: HNSTREAM_GROUP, value: hnstream}
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: HNSTREAM_ADVERTISE, value: "$(POD_IP):8400"}
          envFrom: [{secretRef: {name: hnstream}}]
          ports: [{name: http, containerPort: 8400}]
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          # Readiness uses /healthz, because /readyz fails on every pod during a Redis outage
          # although each pod can still serve requests.
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          resources:
            requests: {cpu: "2", memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts: [{name: data, mountPath: /data}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: hnstream
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: hnstream}
