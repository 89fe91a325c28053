# The keys and defaults are Kube-OVN's. As there, the last three do not work on Talos.
namespace: kube-system

# The control planes' addresses, with commas between. If empty, those of the labelled nodes.
MASTER_NODES: ""
MASTER_NODES_LABEL: kube-ovn/role=master

ipv4:
  POD_CIDR: 10.16.0.0/16
  POD_GATEWAY: 10.16.0.1
  SVC_CIDR: 10.96.0.0/12
  JOIN_CIDR: 100.64.0.0/16

cni_conf:
  CNI_CONF_DIR: /etc/cni/net.d
  CNI_BIN_DIR: /opt/cni/bin
  LOCAL_BIN_DIR: /usr/local/bin
  MOUNT_LOCAL_BIN_DIR: false

OPENVSWITCH_DIR: /etc/origin/openvswitch
OVN_DIR: /etc/origin/ovn
DISABLE_MODULES_MANAGEMENT: false
