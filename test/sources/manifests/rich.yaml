apiVersion: v1
kind: Pod
metadata:
  name: rich
  labels: { app: rich, blank }
spec:
  hostNetwork: true
  serviceAccountName: default
  initContainers:
    - {
        name: untagged,
        image: "registry.example:5000/app",
        resources: { limits: { cpu: 2, memory: 1Gi }, requests: { cpu: 100m } },
      }
    - {
        name: latest,
        image: "app:latest",
        restartPolicy: Always,
        startupProbe: { grpc: { port: 81 }, periodSeconds: 0 },
      }
    - { name: pinned, image: "app@sha256:0000000000000000000000000000000000000000000000000000000000000000" }
  containers:
    - name: main
      image: app:1
      ports: [{ containerPort: 80, name: http }]
      env:
        - { name: NODE, valueFrom: { fieldRef: { fieldPath: spec.nodeName } } }
        - { name: CPU, valueFrom: { resourceFieldRef: { resource: limits.cpu } } }
      readinessProbe: { httpGet: { port: http } }
      lifecycle: { preStop: { httpGet: { port: 80 } } }
  volumes:
    - name: bare
    - { name: host, hostPath: { path: /tmp } }
    - { name: settings, configMap: { name: settings, items: [{ key: a, path: a, mode: 0400 }] } }
    - { name: secret, secret: { secretName: secret } }
    - { name: facts, downwardAPI: { items: [{ path: name, fieldRef: { fieldPath: metadata.name } }] } }
    - { name: token, projected: { sources: [{ serviceAccountToken: { path: token } }] } }
---
apiVersion: v1
kind: ConfigMap
metadata: { name: settings }
data: { a: "1", constructor: kept, day: 2025-01-02 }
binaryData: { b: AAEC }
---
apiVersion: v1
kind: Secret
metadata: { name: secret }
data: { a: b2xk, b: a2VwdA== }
stringData: { a: né }
