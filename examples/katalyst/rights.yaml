# Lets nodes publish their topology and read their CustomNodeConfig. Katalyst's CRDs must be installed too.
# RBAC cannot tie a node to its own object: to do that, make a role for each node, with resourceNames.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: skiff-katalyst
rules:
  - apiGroups: [node.katalyst.kubewharf.io]
    resources: [customnoderesources, customnoderesources/status]
    verbs: [get, create, patch]
  - apiGroups: [config.katalyst.kubewharf.io]
    resources: [customnodeconfigs]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: skiff-katalyst
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: skiff-katalyst
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: system:nodes
