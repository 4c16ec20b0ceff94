# A sealed node with no cluster: the repository in tasks/ stands for another party's control plane.
# docs/sealed.md has the steps.
rootDir: node
git:
  url: /tmp/sealed/tasks
policy:
  sealed: true
  dataDir: data
images:
  builtin:
    - name: machine:1
health:
  listen: "off"
