{{- if .Values.admissionPolicy.enabled }}
{{- $apiVersion := "" }}
{{- range list "v1alpha1" "v1beta1" "v1" }}
{{- if $.Capabilities.APIVersions.Has (printf "admissionregistration.k8s.io/%s/MutatingAdmissionPolicy" .) }}
{{- $apiVersion = printf "admissionregistration.k8s.io/%s" . }}
{{- end }}
{{- end }}
{{- if not $apiVersion }}
{{- fail "admissionPolicy.enabled needs MutatingAdmissionPolicy, which this API server does not serve (it is on by default from Kubernetes 1.36): see docs/operations.md for other ways. With `helm template`, pass --api-versions admissionregistration.k8s.io/v1/MutatingAdmissionPolicy" }}
{{- end }}

{{- /* JSON patches, because an apply configuration fails on a pod that repeats an env name. */}}
{{- $policies := list (dict
  "name" .Values.schedulerName
  "label" (dict "zone-scheduler.io/scheduler" .Values.schedulerName)
  "needed" "object.spec.schedulerName == 'default-scheduler'"
  "patch" (printf "[JSONPatch{op: 'add', path: '/spec/schedulerName', value: %s}]" (toJson .Values.schedulerName))
) }}
{{- if .Values.features.gate }}
{{- /* A DaemonSet's pod inherits no placement, so a gate would only make a node's agents wait for this scheduler. */}}
{{- $ofDaemonSet := "object.metadata.?ownerReferences.orValue([]).exists(owner, owner.kind == 'DaemonSet' && owner.?controller.orValue(false))" }}
{{- $hasSettings := "object.metadata.?annotations.orValue({}).exists(key, key.startsWith('zone-scheduler.io/'))" }}
{{- $gated := "object.spec.?schedulingGates.orValue([]).exists(gate, gate.name == 'zone-scheduler.io/resolve')" }}
{{- $policies = append $policies (dict
  "name" (printf "%s-gate" .Values.schedulerName)
  "label" (dict "zone-scheduler.io/gate" "true")
  "needed" (printf "!%s && (!%s || %s)" $gated $ofDaemonSet $hasSettings)
  "patch" "has(object.spec.schedulingGates) ? [JSONPatch{op: 'add', path: '/spec/schedulingGates/-', value: {'name': 'zone-scheduler.io/resolve'}}] : [JSONPatch{op: 'add', path: '/spec/schedulingGates', value: [{'name': 'zone-scheduler.io/resolve'}]}]"
) }}
{{- end }}

{{- range $policies }}
---
apiVersion: {{ $apiVersion }}
kind: MutatingAdmissionPolicy
metadata:
  name: {{ .name | quote }}
  labels:
    {{- include "zone-scheduler.labels" $ | nindent 4 }}
spec:
  failurePolicy: Fail
  reinvocationPolicy: Never
  matchConstraints:
    resourceRules:
    - apiGroups: [""]
      apiVersions: [v1]
      operations: [CREATE]
      resources: [pods]
    namespaceSelector:
      matchLabels:
        {{- toYaml .label | nindent 8 }}
      # The scheduler must never wait for itself, nor the cluster's own pods for it.
      matchExpressions:
      - key: kubernetes.io/metadata.name
        operator: NotIn
        values: {{ list "kube-system" $.Release.Namespace | uniq | toJson }}
  matchConditions:
  - name: has-no-node
    expression: "object.spec.?nodeName.orValue('') == ''"
  - name: needed
    expression: {{ .needed | quote }}
  mutations:
  - patchType: JSONPatch
    jsonPatch:
      expression: {{ .patch | quote }}
---
apiVersion: {{ $apiVersion }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: {{ .name | quote }}
  labels:
    {{- include "zone-scheduler.labels" $ | nindent 4 }}
spec:
  policyName: {{ .name | quote }}
{{- end }}
{{- end }}
