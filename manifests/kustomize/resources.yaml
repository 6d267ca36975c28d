# Generated from the chart by `make manifests`.
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: "zone-scheduler"
  labels:
    app.kubernetes.io/name: zone-scheduler
    app.kubernetes.io/instance: "zone-scheduler"
    app.kubernetes.io/version: "v0.7.0"
value: 1000000000
description: For the scheduler's own pods, on which other pods wait.
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: "zone-scheduler"
  namespace: "zone-scheduler"
  labels:
    app.kubernetes.io/name: zone-scheduler
    app.kubernetes.io/instance: "zone-scheduler"
    app.kubernetes.io/version: "v0.7.0"
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: zone-scheduler
      app.kubernetes.io/instance: "zone-scheduler"
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "zone-scheduler"
  namespace: "zone-scheduler"
  labels:
    app.kubernetes.io/name: zone-scheduler
    app.kubernetes.io/instance: "zone-scheduler"
    app.kubernetes.io/version: "v0.7.0"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "zone-scheduler"
  labels:
    app.kubernetes.io/name: zone-scheduler
    app.kubernetes.io/instance: "zone-scheduler"
    app.kubernetes.io/version: "v0.7.0"
rules:
# What scheduling reads.
- apiGroups: [""]
  resources: [namespaces, nodes, persistentvolumeclaims, persistentvolumes, pods, replicationcontrollers, services]
  verbs: [get, list, watch]
- apiGroups: [apps]
  resources: [replicasets, statefulsets]
  verbs: [get, list, watch]
- apiGroups: [policy]
  resources: [poddisruptionbudgets]
  verbs: [get, list, watch]
- apiGroups: [storage.k8s.io]
  resources: [csidrivers, csinodes, csistoragecapacities, storageclasses, volumeattachments]
  verbs: [get, list, watch]
# Binding, reasons and preemption.
- apiGroups: [""]
  resources: [pods/binding]
  verbs: [create]
- apiGroups: [""]
  resources: [pods/status]
  verbs: [patch, update]
- apiGroups: [""]
  resources: [pods]
  verbs: [delete]
- apiGroups: ["", events.k8s.io]
  resources: [events]
  verbs: [create, patch, update]
# Volumes that wait for their first consumer.
- apiGroups: [""]
  resources: [persistentvolumeclaims, persistentvolumes]
  verbs: [patch, update]
# Dynamic resource allocation.
- apiGroups: [resource.k8s.io]
  resources: [deviceclasses, devicetaintrules, resourceclaims, resourceslices]
  verbs: [get, list, watch]
- apiGroups: [resource.k8s.io]
  resources: [resourceclaims]
  verbs: [create, delete, patch, update]
- apiGroups: [resource.k8s.io]
  resources: [resourceclaims/binding, resourceclaims/status]
  verbs: [patch, update]
- apiGroups: [""]
  resources: [pods/finalizers]
  verbs: [update]
# Checking who asks for /metrics.
- apiGroups: [authentication.k8s.io]
  resources: [tokenreviews]
  verbs: [create]
- apiGroups: [authorization.k8s.io]
  resources: [subjectaccessreviews]
  verbs: [create]
# Labels, the gate and backfill. Mending a scale-down order uses it too.
- apiGroups: [""]
  resources: [pods]
  verbs: [patch]
# Telling whether the cluster autoscaler runs, and so whether placeholders would bring nodes.
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [cluster-autoscaler-status]
  verbs: [get]
# Replacing a gated pod that has lost its place. Preemption has this verb too, so
# removing the rule stops nothing: ZonePlacement's arg replaceGatedPods does.
- apiGroups: [""]
  resources: [pods]
  verbs: [delete]
# Moving pods: home, and out of a zone that is down or evacuated. The patch releases a pod from its ReplicaSet.
- apiGroups: [""]
  resources: [pods/eviction]
  verbs: [create]
- apiGroups: [""]
  resources: [pods]
  verbs: [patch]
# A Deployment's strategy says whether a pod's replacement may start first.
- apiGroups: [apps]
  resources: [deployments]
  verbs: [list, watch]
# Gangs. A Job's creation time tells whether finished pods belong to its run.
- apiGroups: [scheduling.k8s.io, scheduling.x-k8s.io]
  resources: [podgroups]
  verbs: [list, watch]
- apiGroups: [batch]
  resources: [jobs]
  verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: "zone-scheduler"
  labels:
    app.kubernetes.io/name: zone-scheduler
    app.kubernetes.io/instance: "zone-scheduler"
    app.kubernetes.io/version: "v0.7.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: "zone-scheduler"
subjects:
- kind: ServiceAccount
  name: "zone-scheduler"
  namespace: "zone-scheduler"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: "zone-scheduler"
  namespace: "zone-scheduler"
  labels:
    app.kubernetes.io/name: zone-scheduler
    app.kubernetes.io/instance: "zone-scheduler"
    app.kubernetes.io/version: "v0.7.0"
rules:
# The leader's lease, and the records of groups, closed zones and evictions. Records are not named in advance, so RBAC cannot list their names.
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create, delete, get, list, update, watch]
# Pods of its own, which do no work. This Role owns them, so they go with an uninstall.
- apiGroups: [""]
  resources: [pods]
  verbs: [create]
- apiGroups: [rbac.authorization.k8s.io]
  resources: [roles]
  resourceNames: ["zone-scheduler"]
  verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: "zone-scheduler"
  namespace: "zone-scheduler"
  labels:
    app.kubernetes.io/name: zone-scheduler
    app.kubernetes.io/instance: "zone-scheduler"
    app.kubernetes.io/version: "v0.7.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: "zone-scheduler"
subjects:
- kind: ServiceAccount
  name: "zone-scheduler"
  namespace: "zone-scheduler"
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: "zone-scheduler"
  namespace: "zone-scheduler"
  labels:
    app.kubernetes.io/name: zone-scheduler
    app.kubernetes.io/instance: "zone-scheduler"
    app.kubernetes.io/version: "v0.7.0"
spec:
  replicas: 2
  # A replica with a bad config or missing rights never gets ready, so the old ones stay.
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      app.kubernetes.io/name: zone-scheduler
      app.kubernetes.io/instance: "zone-scheduler"
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: zone-scheduler
        app.kubernetes.io/name: zone-scheduler
        app.kubernetes.io/version: v0.7.0
    spec:
      serviceAccountName: "zone-scheduler"
      priorityClassName: "zone-scheduler"
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
      - name: scheduler
        image: "localhost/zone-scheduler:v0.7.0"
        imagePullPolicy: "IfNotPresent"
        args:
        - --config=/etc/zone-scheduler/config.yaml
        # Only tokens open /metrics, so the scheduler needs no right in kube-system.
        - --authentication-skip-lookup=true
        - --v=0
        ports:
        - {name: https, containerPort: 10259}
        # The port opens only once the API server has answered.
        startupProbe:
          httpGet: {path: /livez, port: https, scheme: HTTPS}
          periodSeconds: 2
          timeoutSeconds: 5
          failureThreshold: 150
        livenessProbe:
          httpGet: {path: /livez, port: https, scheme: HTTPS}
          timeoutSeconds: 15
          failureThreshold: 8
        readinessProbe:
          httpGet: {path: /readyz, port: https, scheme: HTTPS}
          periodSeconds: 5
          timeoutSeconds: 5
        resources:
          requests:
            cpu: 100m
            memory: 256Mi
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        terminationMessagePolicy: FallbackToLogsOnError
        volumeMounts:
        - {name: config, mountPath: /etc/zone-scheduler, readOnly: true}
      volumes:
      - name: config
        configMap:
          name: "zone-scheduler"
      topologySpreadConstraints:
      - topologyKey: topology.kubernetes.io/zone
        maxSkew: 1
        whenUnsatisfiable: ScheduleAnyway
        matchLabelKeys: [pod-template-hash]
        labelSelector:
          matchLabels:
            app.kubernetes.io/name: zone-scheduler
            app.kubernetes.io/instance: "zone-scheduler"
      - topologyKey: kubernetes.io/hostname
        maxSkew: 1
        whenUnsatisfiable: ScheduleAnyway
        matchLabelKeys: [pod-template-hash]
        labelSelector:
          matchLabels:
            app.kubernetes.io/name: zone-scheduler
            app.kubernetes.io/instance: "zone-scheduler"
      nodeSelector:
        kubernetes.io/os: linux
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: "zone-scheduler-leader-election"
  labels:
    app.kubernetes.io/name: zone-scheduler
    app.kubernetes.io/instance: "zone-scheduler"
    app.kubernetes.io/version: "v0.7.0"
spec:
  priorityLevelConfiguration:
    name: leader-election
  matchingPrecedence: 250
  distinguisherMethod:
    type: ByUser
  rules:
  - subjects:
    - kind: ServiceAccount
      serviceAccount:
        name: "zone-scheduler"
        namespace: "zone-scheduler"
    # Not create and delete, which are most of the writes of group records.
    resourceRules:
    - apiGroups: [coordination.k8s.io]
      resources: [leases]
      verbs: [get, update]
      namespaces: ["zone-scheduler"]
