//! Command lines. Whatever decides if a request is allowed follows Talos; the rest favours speed.
//!
//! File names are those that [`super::files`] writes to the programs' working directory.

use super::{API_PORT, ETCD_PEER_PORT, ETCD_PORT};
use crate::kubernetes::ClusterConfig;

pub type Builder = fn(&ClusterConfig) -> Vec<String>;

/// The defaults would take minutes to roll a DaemonSet out to hundreds of nodes.
const CONTROLLER_FLAGS: [&str; 6] = [
    "--kubeconfig=kubeconfig",
    "--kube-api-qps=1000",
    "--kube-api-burst=2000",
    "--leader-elect=false",
    "--profiling=false",
    "--secure-port=0",
];

pub const SNAPSHOT: &str = "snapshot.db";

/// For etcdctl.
pub fn restore(config: &ClusterConfig) -> Vec<String> {
    [owned(&["snapshot", "restore", SNAPSHOT]), member(config)].concat()
}

/// Who the one real member is, which its data has to agree with.
fn member(config: &ClusterConfig) -> Vec<String> {
    let peers = peer_url(config);
    owned(&[
        "--name=sandbox",
        "--data-dir=etcd",
        &format!("--initial-advertise-peer-urls={peers}"),
        &format!("--initial-cluster=sandbox={peers}"),
    ])
}

fn peer_url(config: &ClusterConfig) -> String {
    format!("https://{}:{ETCD_PEER_PORT}", config.address)
}

pub fn etcd(config: &ClusterConfig) -> Vec<String> {
    let clients = format!("https://{}:{ETCD_PORT}", config.address);
    let serving = owned(&[
        &format!("--listen-client-urls={clients}"),
        &format!("--advertise-client-urls={clients}"),
        &format!("--listen-peer-urls={}", peer_url(config)),
        "--enable-grpc-gateway=false",
        "--client-cert-auth",
        "--trusted-ca-file=etcd-ca.crt",
        "--cert-file=etcd.pem",
        "--key-file=etcd.pem",
        "--peer-client-cert-auth",
        "--peer-trusted-ca-file=etcd-ca.crt",
        "--peer-cert-file=etcd.pem",
        "--peer-key-file=etcd.pem",
        // The data does not outlive the process.
        "--unsafe-no-fsync",
        // A lone member still waits for an election before it serves.
        "--heartbeat-interval=40",
        "--election-timeout=200",
        "--snapshot-count=10000",
    ]);
    [member(config), serving].concat()
}

pub fn api_server(config: &ClusterConfig) -> Vec<String> {
    let ClusterConfig {
        address, endpoint, ..
    } = config;
    let issuer = endpoint.as_str().trim_end_matches('/');
    owned(&[
        &format!("--bind-address={address}"),
        &format!("--advertise-address={address}"),
        &format!("--secure-port={API_PORT}"),
        "--tls-cert-file=apiserver.pem",
        "--tls-private-key-file=apiserver.pem",
        &format!("--etcd-servers=https://{address}:{ETCD_PORT}"),
        "--etcd-cafile=etcd-ca.crt",
        "--etcd-certfile=etcd-client.pem",
        "--etcd-keyfile=etcd-client.pem",
        "--encryption-provider-config=encryption.json",
        "--anonymous-auth=false",
        "--client-ca-file=ca.crt",
        "--enable-bootstrap-token-auth",
        "--authorization-mode=Node,RBAC",
        "--allow-privileged",
        "--enable-admission-plugins=NodeRestriction",
        "--admission-control-config-file=admission.json",
        "--egress-selector-config-file=egress.json",
        &format!("--service-account-issuer={issuer}"),
        "--service-account-key-file=service-account.key",
        "--service-account-signing-key-file=service-account.key",
        &format!("--service-cluster-ip-range={}", config.service_cidr),
        "--requestheader-client-ca-file=aggregator-ca.crt",
        "--requestheader-allowed-names=front-proxy-client",
        "--requestheader-extra-headers-prefix=X-Remote-Extra-",
        "--requestheader-group-headers=X-Remote-Group",
        "--requestheader-username-headers=X-Remote-User",
        // Endpoints may not hold a loopback address.
        "--endpoint-reconciler-type=none",
        "--enable-priority-and-fairness=false",
        "--profiling=false",
    ])
}

pub fn controller_manager(config: &ClusterConfig) -> Vec<String> {
    let own = [
        &format!("--service-cluster-ip-range={}", config.service_cidr),
        "--root-ca-file=ca.crt",
        "--service-account-private-key-file=service-account.key",
        // These two spend time on every node, and nothing here reads what they write.
        "--controllers=*,-ttl,-attachdetach",
        "--concurrent-daemonset-syncs=8",
        // Taints follow a node's condition at this pace.
        "--node-monitor-period=500ms",
        // The kubelet stand-in reports a lost node at once, and renews Leases slowly in a crowd.
        "--node-monitor-grace-period=10m",
    ];
    owned(&[own.as_slice(), &CONTROLLER_FLAGS].concat())
}

pub fn scheduler(_: &ClusterConfig) -> Vec<String> {
    owned(&CONTROLLER_FLAGS)
}

fn owned(flags: &[&str]) -> Vec<String> {
    flags.iter().map(|&flag| flag.to_owned()).collect()
}
