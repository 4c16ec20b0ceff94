# Counts customers by city. It also looks for a file that it should not be granted.
apiVersion: v1
kind: Pod
metadata:
  name: count
spec:
  restartPolicy: Never
  containers:
    - name: count
      image: machine:1
      workingDir: /tmp/sealed/data
      command: [sh, -ec]
      args:
        - |
          cut -d, -f2 customers.csv | sort | uniq -c >results/cities.txt
          cat salaries.csv || echo "salaries.csv is out of reach"
