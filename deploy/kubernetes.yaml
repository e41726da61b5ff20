# A ring of three. Set the image, KEYQUAY_PUBLIC_URL, KEYQUAY_STUN_ADVERTISE and
# KEYQUAY_TRUSTED_PROXY, then:
#
#     openssl rand -hex 32 | kubectl create secret generic keyquay --from-file=cluster-secret=/dev/stdin
#     openssl rand -hex 32 | kubectl create secret generic keyquay-admin --from-file=admin-token=/dev/stdin
#     kubectl label namespace YOUR_INGRESS keyquay-access=gateway
#     kubectl label namespace YOUR_PROMETHEUS keyquay-access=admin
#     kubectl apply --filename kubernetes.yaml
#     kubectl scale statefulset keyquay --replicas 3
#
# Point your ingress at the service `keyquay`. It must pass WebSockets on, let them be quiet for 45
# seconds, and never repeat a POST. ingress-nginx does all that by default.

apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: keyquay
spec:
  # There is no `replicas` here, or applying this file again would undo `kubectl scale` all at once.
  serviceName: keyquay-peers
  # A new ring is founded only when all its seeds answer, so no pod can be ready before the others exist.
  podManagementPolicy: Parallel
  # Under Parallel, a rolling update would restart one pod while another is down. docs/deploy.md has
  # a loop that waits for them all.
  updateStrategy: { type: OnDelete }
  minReadySeconds: 10
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: keyquay
  template:
    metadata:
      labels: *labels
    spec:
      automountServiceAccountToken: false
      # These would add variables that begin with KEYQUAY_.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 40
      securityContext:
        runAsNonRoot: true
        fsGroup: 5851
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: DoNotSchedule
          # Or a control plane, which takes no pods, would count as a machine that has too few.
          nodeTaintsPolicy: Honor
          labelSelector:
            matchLabels: *labels
      containers:
        - name: keyquay
          image: registry.example.org/keyquay:0.2.0
          ports:
            - { name: peers, containerPort: 5850 }
            - { name: gateway, containerPort: 5851 }
            - { name: admin, containerPort: 5853 }
            - { name: stun, containerPort: 3478, protocol: UDP }
          env:
            - name: POD
              valueFrom:
                fieldRef: { fieldPath: metadata.name }
            - { name: KEYQUAY_ADMIN_LISTEN, value: "0.0.0.0:5853" }
            - { name: KEYQUAY_ADMIN_TOKEN_FILE, value: /etc/keyquay/admin-token }
            - { name: KEYQUAY_PEER_LISTEN, value: "0.0.0.0:5850" }
            - { name: KEYQUAY_ADVERTISE, value: "$(POD).keyquay-peers:5850" }
            - name: KEYQUAY_JOIN
              value: keyquay-0.keyquay-peers:5850,keyquay-1.keyquay-peers:5850,keyquay-2.keyquay-peers:5850
            - { name: KEYQUAY_CLUSTER_SECRET_FILE, value: /etc/keyquay/cluster-secret }
            - { name: KEYQUAY_PUBLIC_URL, value: "https://keyquay.example.org" }
            - { name: KEYQUAY_STUN_LISTEN, value: "0.0.0.0:3478" }
            # A name for the address of the service `keyquay-stun`.
            - { name: KEYQUAY_STUN_ADVERTISE, value: "stun.example.org:3478" }
            # The network of the ingress controller's pods.
            - { name: KEYQUAY_TRUSTED_PROXY, value: 10.244.0.0/16 }
            - { name: KEYQUAY_CAPACITY, value: 1GiB }
            - { name: KEYQUAY_REQUEST_MEMORY, value: 384MiB }
            - { name: KEYQUAY_RATE_LIMIT, value: "50" }
            - { name: KEYQUAY_CANARY_INTERVAL, value: 10s }
            # Time for the ingress to drop a pod that is stopping.
            - { name: KEYQUAY_SHUTDOWN_DELAY, value: 10s }
            # Time for a volume to move to another machine.
            - { name: KEYQUAY_REPLACE_AFTER, value: 10m }
            - { name: KEYQUAY_LOG_FORMAT, value: json }
          # The port opens once the data has been indexed.
          startupProbe:
            httpGet: { path: /healthz, port: gateway }
            periodSeconds: 2
            failureThreshold: 300
          readinessProbe:
            httpGet: { path: /readyz, port: gateway }
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: { path: /healthz, port: gateway }
            periodSeconds: 10
            timeoutSeconds: 5
          resources:
            # The most that the settings above can take, by docs/limits.md. Five sixths of it are for
            # the capacity, so lower the two together.
            requests: { cpu: 250m, memory: 6Gi }
            limits: { memory: 6Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /data }
            - { name: secret, mountPath: /etc/keyquay, readOnly: true }
      volumes:
        - name: secret
          projected:
            sources:
              - secret: { name: keyquay }
              - secret: { name: keyquay-admin }
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          # docs/storage.md says how much a capacity needs.
          requests: { storage: 8Gi }
---
apiVersion: v1
kind: Service
metadata:
  name: keyquay-peers
spec:
  clusterIP: None
  # A node becomes ready by talking to its peers, so they must find it before that.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: keyquay
  ports:
    - { name: peers, port: 5850 }
    - { name: admin, port: 5853 }
---
apiVersion: v1
kind: Service
metadata:
  name: keyquay
spec:
  selector:
    app.kubernetes.io/name: keyquay
  ports:
    - { name: gateway, port: 5851, appProtocol: http }
---
apiVersion: v1
kind: Service
metadata:
  name: keyquay-stun
spec:
  type: LoadBalancer
  # Otherwise every client would be told a node's address, and not its own.
  externalTrafficPolicy: Local
  selector:
    app.kubernetes.io/name: keyquay
  ports:
    - { name: stun, port: 3478, protocol: UDP }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: keyquay
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: keyquay
---
# The dashboard names clients, and the gateway believes X-Forwarded-For from the pods' network.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: keyquay
spec:
  podSelector: &nodes
    matchLabels:
      app.kubernetes.io/name: keyquay
  policyTypes: [Ingress]
  ingress:
    - from: [{ podSelector: *nodes }]
      ports: [{ port: peers }]
    - from: [{ namespaceSelector: { matchLabels: { keyquay-access: gateway } } }]
      ports: [{ port: gateway }]
    - from: [{ namespaceSelector: { matchLabels: { keyquay-access: admin } } }]
      ports: [{ port: admin }]
    - ports: [{ port: stun, protocol: UDP }]
