# Runs the pods of examples/ with no control plane:  agent run --config examples/config/skiff.yaml
node:
  name: example
pods:
  manifests: ..
images:
  builtin:
    - name: machine:1
