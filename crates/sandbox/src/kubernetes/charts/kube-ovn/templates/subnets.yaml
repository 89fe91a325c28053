# A template and not under crds/, so that uninstalling removes it, as with Kube-OVN's chart.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: subnets.kubeovn.io
spec:
  group: kubeovn.io
  scope: Cluster
  names: {kind: Subnet, plural: subnets, singular: subnet}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          x-kubernetes-preserve-unknown-fields: true
