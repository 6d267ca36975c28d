# Replica N always runs in the same zone, so scaling down keeps the zones even.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: store
spec:
  serviceName: store
  replicas: 6
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: store}
  template:
    metadata:
      labels: {app: store}
      annotations:
        zone-scheduler.io/zone-by-ordinal: a,b,c  # Your zones.
    spec:
      schedulerName: zone-scheduler
      # Shows the replica's zone to node autoscalers.
      schedulingGates: [{name: zone-scheduler.io/resolve}]
      terminationGracePeriodSeconds: 0
      containers:
      - name: store
        image: busybox
        command: [sh, -c, 'echo "$HOSTNAME is in $ZONE"; exec sleep 86400']
        env:
        - name: ZONE
          valueFrom:
            fieldRef:
              fieldPath: metadata.annotations['topology.kubernetes.io/zone']
