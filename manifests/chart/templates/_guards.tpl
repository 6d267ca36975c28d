{{/*
Refuses values that could disturb the default scheduler, or that contradict each other.
These checks are not in the schema, which can be skipped and cannot say what to do.
*/}}
{{- define "zone-scheduler.guards" -}}

{{- $names := list .Values.schedulerName }}
{{- range .Values.extraProfiles }}{{ $names = append $names .schedulerName }}{{ end }}
{{- range $names }}
{{- if has . (list "default-scheduler" "kube-scheduler") }}
{{- fail (printf "schedulerName %q would take the default scheduler's pods or lease: choose another name" .) }}
{{- end }}
{{- end }}

{{- $namespace := include "zone-scheduler.leaseNamespace" . }}
{{- if has $namespace (list "kube-system" "kube-node-lease") }}
{{- fail (printf "the scheduler may write every Lease in its lease namespace, and %s holds the cluster's own: install with --namespace zone-scheduler --create-namespace, or set leaderElection.namespace to another namespace that exists" $namespace) }}
{{- end }}

{{- range $key, $instead := dict "leaderElection" "the value leaderElection" "profiles" "the values profile and extraProfiles" }}
{{- if hasKey $.Values.config $key }}
{{- fail (printf "config.%s is written by the chart: use %s" $key $instead) }}
{{- end }}
{{- end }}

{{- range .Values.extraArgs }}
{{- if regexMatch "^--(leader[-_]elect|config(=|$))" . }}
{{- fail (printf "extraArgs: %s would override the chart's lease or config: use the values leaderElection and config" .) }}
{{- end }}
{{- if contains "$(" (splitList "=" . | first) }}
{{- fail (printf "extraArgs: %s hides the flag's name in a variable: spell it out" .) }}
{{- end }}
{{- end }}

{{- range .Values.profile.pluginConfig }}
{{- if has .name (list "NodeSelector" "ZonePlacement" "ZoneAnnotate") }}
{{- fail (printf "profile.pluginConfig: give the args of %s in the value plugins.%s" .name .name) }}
{{- end }}
{{- end }}

{{- $replaces := not (empty (include "zone-scheduler.replacesGatedPods" .)) }}
{{- $arg := (.Values.plugins.ZonePlacement | default dict).replaceGatedPods }}
{{- if and (kindIs "bool" $arg) (ne $arg $replaces) }}
{{- fail (printf "plugins.ZonePlacement.replaceGatedPods is %t, but features.gate and features.replaceGatedPods make it %t: set only those" $arg $replaces) }}
{{- end }}
{{- /* A further profile may do without the feature, but not have it alone. */}}
{{- range $profile := .Values.extraProfiles }}
{{- range .pluginConfig }}
{{- if and (not $replaces) (eq .name "ZonePlacement") (.args | default dict).replaceGatedPods }}
{{- fail (printf "extraProfiles: replaceGatedPods in %s needs features.gate and features.replaceGatedPods" $profile.schedulerName) }}
{{- end }}
{{- end }}
{{- end }}

{{- if not (include "zone-scheduler.evicts" .) }}
{{- $modes := list (.Values.plugins.ZonePlacement | default dict).comingHome }}
{{- range .Values.extraProfiles }}
{{- range .pluginConfig }}{{ if eq .name "ZonePlacement" }}{{ $modes = append $modes (.args | default dict).comingHome }}{{ end }}{{ end }}
{{- end }}
{{- if has "evict" $modes }}
{{- fail "ZonePlacement's arg comingHome is evict, which needs features.comingHome" }}
{{- end }}
{{- end }}

{{- end }}
