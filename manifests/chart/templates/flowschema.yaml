{{- /*
The API server's own FlowSchemas protect the leases of kube-system only. Without this one, a
renewal queues behind the scheduler's Bindings, and a slow webhook on those costs the lease.
*/ -}}
{{- if dig "flowSchema" "enabled" true .Values.AsMap -}}
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: {{ printf "%s-leader-election" .Values.schedulerName | quote }}
  labels:
    {{- include "zone-scheduler.labels" . | nindent 4 }}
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
        name: {{ .Values.schedulerName | quote }}
        namespace: {{ .Release.Namespace | quote }}
    # Not create and delete, which are most of the writes of group records.
    resourceRules:
    - apiGroups: [coordination.k8s.io]
      resources: [leases]
      verbs: [get, update]
      namespaces: [{{ include "zone-scheduler.leaseNamespace" . | quote }}]
{{- end }}
