# As much of Tinkerbell's v1alpha1 API as butler uses. The server drops or refuses anything else.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: hardware.tinkerbell.org}
spec:
  group: tinkerbell.org
  scope: Namespaced
  names: {kind: Hardware, plural: hardware, singular: hardware}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                userData: {type: string}
                bmcRef:
                  type: object
                  required: [kind, name]
                  properties: {apiGroup: {type: string}, kind: {type: string}, name: {type: string}}
                disks: {type: array, items: {type: object, properties: {device: {type: string}}}}
                interfaces:
                  type: array
                  items:
                    type: object
                    properties:
                      netboot:
                        type: object
                        properties:
                          allowPXE: {type: boolean}
                          allowWorkflow: {type: boolean}
                          ipxe: {type: object, properties: {url: {type: string}}}
                      dhcp:
                        type: object
                        properties:
                          mac: {type: string, pattern: '^([0-9a-f]{2}:){5}[0-9a-f]{2}$'}
                          hostname: {type: string}
                          arch: {type: string}
                          uefi: {type: boolean}
                          lease_time: {type: integer}
                          vlan_id: {type: string}
                          name_servers: {type: array, items: {type: string}}
                          ip:
                            type: object
                            properties:
                              address: {type: string}
                              netmask: {type: string}
                              gateway: {type: string}
                              family: {type: integer}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: machines.bmc.tinkerbell.org}
spec:
  group: bmc.tinkerbell.org
  scope: Namespaced
  names: {kind: Machine, plural: machines}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
            spec:
              type: object
              required: [connection]
              properties:
                connection:
                  type: object
                  required: [host, insecureTLS]
                  properties:
                    host: {type: string, minLength: 1}
                    insecureTLS: {type: boolean}
                    authSecretRef:
                      type: object
                      properties: {name: {type: string}, namespace: {type: string}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: jobs.bmc.tinkerbell.org}
spec:
  group: bmc.tinkerbell.org
  scope: Namespaced
  names: {kind: Job, plural: jobs}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
            spec:
              type: object
              required: [machineRef, tasks]
              properties:
                machineRef:
                  type: object
                  required: [name, namespace]
                  properties: {name: {type: string}, namespace: {type: string}}
                tasks:
                  type: array
                  minItems: 1
                  items:
                    type: object
                    maxProperties: 1
                    properties:
                      powerAction: {type: string, enum: ['on', 'off', soft, status, cycle, reset]}
                      bootDevice: {type: object, properties: {device: {type: string}, efiBoot: {type: boolean}}}
---
apiVersion: v1
kind: Namespace
metadata: {name: tinkerbell}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: butler, namespace: tinkerbell}
