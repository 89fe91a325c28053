//! The certificates and configuration files that the control plane reads.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::net::Ipv4Addr;
use std::path::Path;

use serde_json::{Value, json};

use super::API_PORT;
use crate::kubernetes::{ClusterConfig, Error};
use crate::pki::{Authority, Identity};
use butler_os::fs;

const SERVICE_NAMES: [&str; 5] = [
    "localhost",
    "kubernetes",
    "kubernetes.default",
    "kubernetes.default.svc",
    "kubernetes.default.svc.cluster.local",
];

pub fn write_all(
    dir: &Path,
    config: &ClusterConfig,
    kubernetes: &Authority,
    etcd: &Authority,
) -> Result<(), Error> {
    let controllers = kubernetes.client("controllers", Some("system:masters"))?;
    let files: [(&str, &str); _] = [
        ("ca.crt", kubernetes.certificate()),
        ("etcd-ca.crt", etcd.certificate()),
        ("aggregator-ca.crt", &config.aggregator_ca.certificate),
        ("service-account.key", &config.service_account_key),
        ("etcd.pem", &bundle(etcd.server("etcd", [config.address])?)),
        ("etcd-client.pem", &bundle(etcd.client("apiserver", None)?)),
        ("controllers.pem", &bundle(controllers)),
        ("kubeconfig", &kubeconfig(config.address).to_string()),
        ("encryption.json", &encryption(config).to_string()),
        ("admission.json", &admission().to_string()),
        ("egress.json", &egress().to_string()),
    ];
    for (name, content) in files {
        replace(&dir.join(name), content)?;
    }
    write_serving_certificate(dir, config, kubernetes, &BTreeSet::new())
}

pub fn write_serving_certificate(
    dir: &Path,
    config: &ClusterConfig,
    kubernetes: &Authority,
    addresses: &BTreeSet<Ipv4Addr>,
) -> Result<(), Error> {
    let addresses = (addresses.iter().copied())
        .chain([config.address, Ipv4Addr::LOCALHOST])
        .chain(config.service_cidr.hosts().next());
    let names = (SERVICE_NAMES.into_iter())
        .chain(config.endpoint.host_str())
        .chain(config.certificate_names.iter().map(String::as_str))
        .map(str::to_owned)
        .chain(addresses.map(|address| address.to_string()));
    let identity = kubernetes.server("kube-apiserver", names)?;
    Ok(replace(&dir.join("apiserver.pem"), &bundle(identity))?)
}

/// A certificate and its key share a file, so that one rename replaces both.
fn bundle(identity: Identity) -> String {
    identity.certificate + &identity.key
}

/// Atomic and owner-only. Nothing here needs to survive a power cut.
fn replace(path: &Path, content: &str) -> io::Result<()> {
    let mut file = fs::partial_file(path)?;
    file.write_all(content.as_bytes())?;
    file.persist(path)?;
    Ok(())
}

fn kubeconfig(address: Ipv4Addr) -> Value {
    let server = format!("https://{address}:{API_PORT}");
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{
            "name": "sandbox",
            "cluster": {"server": server, "certificate-authority": "ca.crt"},
        }],
        "users": [{
            "name": "sandbox",
            "user": {"client-certificate": "controllers.pem", "client-key": "controllers.pem"},
        }],
        "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": "sandbox"}}],
        "current-context": "sandbox",
    })
}

fn encryption(config: &ClusterConfig) -> Value {
    let providers: Vec<_> = (config.secretbox_key.iter())
        .map(|key| json!({"secretbox": {"keys": [{"name": "key2", "secret": key}]}}))
        .chain([json!({"identity": {}})])
        .collect();
    json!({
        "apiVersion": "apiserver.config.k8s.io/v1",
        "kind": "EncryptionConfiguration",
        "resources": [{"resources": ["secrets"], "providers": providers}],
    })
}

/// No Pod runs, and a Service's address may be somebody's on this computer's network. So calls to
/// either go to a socket that does not exist.
fn egress() -> Value {
    let nowhere = json!({"uds": {"udsName": "no-pod-network"}});
    json!({
        "apiVersion": "apiserver.k8s.io/v1beta1",
        "kind": "EgressSelectorConfiguration",
        "egressSelections": [
            {"name": "cluster", "connection": {"proxyProtocol": "HTTPConnect", "transport": nowhere}},
        ],
    })
}

/// Talos refuses privileged Pods outside `kube-system`, unless their namespace allows them.
fn admission() -> Value {
    json!({
        "apiVersion": "apiserver.config.k8s.io/v1",
        "kind": "AdmissionConfiguration",
        "plugins": [{
            "name": "PodSecurity",
            "configuration": {
                "apiVersion": "pod-security.admission.config.k8s.io/v1",
                "kind": "PodSecurityConfiguration",
                "defaults": {"enforce": "baseline", "warn": "restricted"},
                "exemptions": {"namespaces": ["kube-system"]},
            },
        }],
    })
}
