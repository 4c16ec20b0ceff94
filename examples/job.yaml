# A job: it runs once, to its end. The image is a builtin one, so its programs are this machine's own.
apiVersion: v1
kind: Pod
metadata:
  name: hello
spec:
  restartPolicy: Never
  containers:
    - name: hello
      image: machine:1
      imagePullPolicy: Never
      command: [sh, -c, 'echo "$GREETING from pod $POD, as process $$$$"']
      env:
        - name: GREETING
          valueFrom:
            configMapKeyRef: { name: greetings, key: greeting }
        - name: POD
          valueFrom:
            fieldRef: { fieldPath: metadata.name }
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: greetings
data:
  greeting: Hello
