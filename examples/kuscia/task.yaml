# A task as Kuscia's controller writes it: a pod, its template and the template's values. Run it with
#   agent play --config examples/kuscia/kuscia.yaml examples/kuscia/task.yaml
apiVersion: v1
kind: Pod
metadata:
  name: psi-0
  namespace: alice
  labels:
    kuscia.secretflow/controller: kusciatask
    kuscia.secretflow/communication-role-server: "true"
    kuscia.secretflow/communication-role-client: "true"
  annotations:
    kuscia.secretflow/config-template-volumes: config-template
    kuscia.secretflow/config-template-value-cm-name: psi-kuscia-gen-conf
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  nodeSelector:
    kuscia.secretflow/namespace: alice
  tolerations:
    - { key: kuscia.secretflow/agent, operator: Exists, effect: NoSchedule }
  containers:
    - name: engine
      image: example/engine:1
      workingDir: /app
      command: [sh, -ec]
      args:
        - |
          cat kuscia/task-config.conf
          echo "site $SITE, $CONTAINER_CPU_LIMIT core, $CONTAINER_MEM_LIMIT"
          ls "$SERVER_CERT_FILE" "$CLIENT_CERT_FILE" "$TRUSTED_CA_FILE"
      resources:
        limits: { cpu: 500m, memory: 128Mi }
      volumeMounts:
        - { name: config-template, mountPath: ./kuscia/task-config.conf, subPath: task-config.conf }
  volumes:
    - name: config-template
      configMap: { name: psi-configtemplate }
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: psi-configtemplate
  namespace: alice
data:
  task-config.conf: |
    {
      "task_id": "{{.TASK_ID}}",
      "input": {{{.TASK_INPUT_CONFIG}}},
      "port": {{{.ALLOCATED_PORTS.ports[name=spu].port}}},
      "certificate": "{{.SERVER_CERT_FILE}}"
    }
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: psi-kuscia-gen-conf
  namespace: alice
  annotations:
    kuscia.secretflow/config-value-compress-fields-name: TASK_INPUT_CONFIG
data:
  TASK_ID: psi
  ALLOCATED_PORTS: '{"ports":[{"name":"spu","port":20001,"scope":"Cluster","protocol":"GRPC"}]}'
binaryData:
  # zlib of {"op":"psi","keys":["id"]}
  TASK_INPUT_CONFIG: eJyrVsovULJSKijOVNJRyk6tLFayilbKTFGKrQUAbAgIFQ==
