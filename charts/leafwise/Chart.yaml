apiVersion: v2
name: leafwise
description: Fabric-aware scheduling that keeps training traffic off the switches that serve inference
type: application
version: 0.1.0
appVersion: "0.1.0"
# Narrowing the node affinity of a gated pod is generally available from 1.30.
kubeVersion: ">=1.30.0-0"
keywords: [scheduling, gpu, infiniband, topology]
