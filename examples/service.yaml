# A service: it runs until it is deleted, and is restarted if it ends.
apiVersion: v1
kind: Pod
metadata:
  name: clock
spec:
  containers:
    - name: clock
      image: machine:1
      imagePullPolicy: Never
      command:
        - sh
        - -c
        - |
          trap 'exit 0' TERM
          while date; do sleep 5 & wait; done
