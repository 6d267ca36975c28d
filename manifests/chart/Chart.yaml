apiVersion: v2
name: zone-scheduler
description: A second scheduler that places pods by zone and tells them about their node before they start.
type: application
version: 0.7.0
appVersion: v0.7.0
kubeVersion: ">=1.31.0-0"
home: https://github.com/zone-scheduler/zone-scheduler
keywords: [scheduler, topology, zone]
