# The rights that kubectl zone drill needs. Bind both roles to whoever runs it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: zone-drill
rules:
- apiGroups: [""]
  resources: [nodes, namespaces, pods, services, replicationcontrollers, persistentvolumeclaims, persistentvolumes]
  verbs: [list]
- apiGroups: [apps, autoscaling, batch, policy, storage.k8s.io, resource.k8s.io, scheduling.k8s.io, scheduling.x-k8s.io]
  resources: ["*"]
  verbs: [list]
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
  verbs: [list]
# Add any other custom resource that owns pods and has a quorum.
- apiGroups: [jobset.x-k8s.io, leaderworkerset.x-k8s.io]
  resources: [jobsets, leaderworkersets]
  verbs: [list]
---
# The scheduler's config, groups and closed zones. Leave this out where it is not installed.
# In another namespace than this one, pass that to the drill as --scheduler-namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: zone-drill
  namespace: zone-scheduler
rules:
- apiGroups: [""]
  resources: [configmaps]
  verbs: [list]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [list]
