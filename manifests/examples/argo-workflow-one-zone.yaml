# An Argo workflow whose steps share a zone, even when each pod is deleted before the next starts.
# Submit it with: kubectl create -f argo-workflow-one-zone.yaml
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata:
  generateName: report-
spec:
  schedulerName: zone-scheduler
  # Shows the workflow's zone to node autoscalers. A Workflow has no field of its own for a gate.
  podSpecPatch: |
    schedulingGates: [{name: zone-scheduler.io/resolve}]
  podMetadata:
    annotations:
      # Argo puts the workflow's name in this label.
      zone-scheduler.io/group-by: workflows.argoproj.io/workflow
      # Without this, a step waits for ever for room in the workflow's zone.
      zone-scheduler.io/fallback-after: 10m
  entrypoint: report
  templates:
  - name: report
    steps:
    - - {name: extract, template: step}
    - - {name: summarize, template: step}
  - name: step
    container:
      image: busybox
      command: [sh, -c, 'echo "working in $ZONE"']
      env:
      - name: ZONE
        valueFrom:
          fieldRef:
            fieldPath: metadata.annotations['topology.kubernetes.io/zone']
