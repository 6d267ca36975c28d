# Kafka nodes under the Strimzi operator, each in a fixed zone. Add it to a Kafka resource named my-cluster.
apiVersion: kafka.strimzi.io/v1
kind: KafkaNodePool
metadata:
  name: brokers
  labels:
    strimzi.io/cluster: my-cluster
  annotations:
    # Consecutive IDs take turns over the zones. By default all pools draw on one sequence.
    strimzi.io/next-node-ids: "[300-399]"
spec:
  replicas: 6
  roles: [broker]
  storage:
    type: persistent-claim
    size: 100Gi
  template:
    pod:
      metadata:
        annotations:
          zone-scheduler.io/zone-by-ordinal: a,b,c  # Your zones.
          zone-scheduler.io/ordinal-from: name
      schedulerName: zone-scheduler
