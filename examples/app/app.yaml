# A Service, two replicas, a claim, and an indexed Job that uses all three:  agent play examples/app
apiVersion: v1
kind: Service
metadata:
  name: web
spec:
  selector: { app: web }
  ports: [{ port: 80 }]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  replicas: 2
  selector:
    matchLabels: { app: web }
  template:
    metadata:
      labels: { app: web }
    spec:
      containers:
        - name: web
          image: busybox:1.37
          command:
            - sh
            - -c
            - |
              trap 'exit 0' TERM
              hostname > /tmp/index.html
              httpd -f -p 80 -h /tmp & wait
          readinessProbe:
            httpGet: { path: /, port: 80 }
            periodSeconds: 1
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: results
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: { storage: 1Mi }
---
apiVersion: batch/v1
kind: Job
metadata:
  name: fetch
spec:
  completionMode: Indexed
  completions: 3
  parallelism: 2
  activeDeadlineSeconds: 120
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: fetch
          image: busybox:1.37
          command:
            - sh
            - -c
            - |
              result=/results/$JOB_COMPLETION_INDEX
              : > "$result"
              until [ "$(sort -u "$result" | wc -l)" -eq 2 ]; do
                wget -qO- http://web >> "$result" 2> /dev/null || sleep 0.2
              done
              echo "index $JOB_COMPLETION_INDEX has reached" $(sort -u "$result")
          volumeMounts:
            - { name: results, mountPath: /results }
      volumes:
        - name: results
          persistentVolumeClaim: { claimName: results }
