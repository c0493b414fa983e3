apiVersion: apps/v1
kind: StatefulSet
metadata: {name: router}
spec:
  serviceName: reach
  replicas: 2
  podManagementPolicy: Parallel
  # Lets clients find a new pod before the next one stops.
  minReadySeconds: 30
  selector:
    matchLabels: {app: router}
  template:
    metadata:
      labels: {app: router, agent-reach/member: "true"}
    spec:
      automountServiceAccountToken: false
      # The Service reach-http would otherwise set REACH_HTTP_PORT.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 75
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: router}
      volumes:
        - {name: tls, secret: {secretName: reach-tls}}
        - {name: state, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
      containers:
        - name: router
          image: agent-reach:0.1.0
          args: [serve, router, --port=7470, "--advertise=$(POD).reach.agent-reach.svc"]
          envFrom: [{configMapRef: {name: reach}}]
          env:
            - name: POD
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: REACH_SERVICE_KEY
              valueFrom: {secretKeyRef: {name: reach, key: REACH_SERVICE_KEY}}
          ports:
            - {name: grpc, containerPort: 7470}
            - {name: metrics, containerPort: 7472}
          startupProbe:
            httpGet: {scheme: HTTPS, port: 7472, path: /readyz}
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: {scheme: HTTPS, port: 7472, path: /readyz}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {scheme: HTTPS, port: 7472, path: /livez}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: 500m, memory: 1Gi}
            limits: {cpu: "2", memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tls, mountPath: /run/secrets/reach, readOnly: true}
            - {name: state, mountPath: /var/lib/reach}
            - {name: tmp, mountPath: /tmp}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: router}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: router}
