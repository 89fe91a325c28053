//! Certificates that lapse, are renewed, or are supplied.

use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{CertificateParams, DnType, ExtendedKeyUsagePurpose, Issuer, KeyPair};
use serde_json::Value as Json;
use time::{Duration, OffsetDateTime};

use crate::lab::{Lab, cluster, eventually};
use crate::up::applied_config;

const SECRETS: &str = "state/lab/secrets.yaml";
const TALOSCONFIG: &str = "state/lab/talosconfig";
const KUBECONFIG: &str = "state/lab/kubeconfig";

impl Lab {
    #[track_caller]
    pub fn yaml(&self, file: &str) -> Json {
        serde_saphyr::from_str(&self.read(file)).unwrap()
    }

    /// The states of the talosconfig's certificate and the kubeconfig's.
    fn admin_certificates(&self) -> Vec<Json> {
        let all = self.butler("certs list -o json").json();
        let states = all.as_array().unwrap().iter().map(|it| it["state"].clone());
        states.skip(4).collect()
    }

    /// Gives both files a certificate of the cluster's own authority, with so many days left.
    fn age_certificates(&self, days: i64) {
        let authorities = &self.yaml(SECRETS)["certs"];
        let (mut talos, mut kube) = (self.yaml(TALOSCONFIG), self.yaml(KUBECONFIG));
        let context = &mut talos["contexts"]["lab"];
        [context["crt"], context["key"]] = issue(&authorities["os"], "os:admin", days);
        let user = &mut kube["users"][0]["user"];
        [user["client-certificate-data"], user["client-key-data"]] =
            issue(&authorities["k8s"], "system:masters", days);
        self.write(TALOSCONFIG, &talos.to_string());
        self.write(KUBECONFIG, &kube.to_string());
    }

    fn clients_get_in(&self) -> [bool; 2] {
        ["talosctl version", "kubectl get --raw /api"].map(|it| self.run(it).status.success())
    }
}

fn issue(authority: &Json, group: &str, days: i64) -> [Json; 2] {
    /// What PKCS#8 puts before a P-256 key as Go writes one.
    const FRAME: &str = "308193020100301306072a8648ce3d020106082a8648ce3d0301070479";
    let [certificate, key] = ["crt", "key"].map(|field| {
        pem::parse(
            BASE64_STANDARD
                .decode(authority[field].as_str().unwrap())
                .unwrap(),
        )
        .unwrap()
    });
    let frame = if key.tag() == "EC PRIVATE KEY" {
        FRAME
    } else {
        ""
    };
    let key = KeyPair::try_from([&hex::decode(frame).unwrap(), key.contents()].concat()).unwrap();
    let issuer = Issuer::from_ca_cert_der(&certificate.contents().into(), key).unwrap();

    let mut params = CertificateParams::default();
    params
        .distinguished_name
        .push(DnType::OrganizationName, group);
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
    params.not_after = OffsetDateTime::now_utc() + Duration::days(days);
    let key = KeyPair::generate().unwrap();
    let certificate = params.signed_by(&key, &issuer).unwrap();
    [certificate.pem(), key.serialize_pem()].map(|pem| BASE64_STANDARD.encode(pem).into())
}

pub fn up_reissues_certificates_that_have_lapsed_or_soon_will(lab: &Lab) {
    let both = ["change talosconfig", "change kubeconfig"];
    lab.age_certificates(29);
    assert_eq!(lab.clients_get_in(), [true; 2]);
    assert_eq!(lab.admin_certificates(), ["expiring"; 2]);
    assert_eq!(lab.planned(), both);

    lab.age_certificates(-1);
    assert_eq!(lab.clients_get_in(), [false; 2]);
    assert_eq!(lab.admin_certificates(), ["expired"; 2]);
    assert_eq!(lab.planned(), both);
    let status = lab.status_that_says("API:        ready");
    assert!(status.contains("talosconfig expired on"), "{status}");

    lab.butler("up").exits(0, &["its certificate expired on"]);
    assert_eq!(lab.clients_get_in(), [true; 2]);
    assert_eq!(lab.admin_certificates(), ["valid"; 2]);
}

pub fn a_killed_renewal_loses_nothing_and_a_short_lifetime_settles(lab: &Lab) {
    let patch = "talos: {patches: [{cluster: {adminKubeconfig: {certLifetime: 240h}}}]}\n";
    let file = lab.read("butler.yaml") + patch;
    lab.write("butler.yaml", &file);
    lab.butler("up").ok();
    let files = || [TALOSCONFIG, KUBECONFIG].map(|file| lab.read(file));
    let before = files();

    fs::remove_file(lab.path("butler.yaml")).unwrap();
    lab.fault("delay kubeconfig --by 1h");
    let renewal = lab.spawn("certs renew");
    eventually(|| lab.sandbox().faults_have_fired());
    renewal.kill();
    lab.fault("clear");
    assert_eq!(lab.clients_get_in(), [true; 2]);
    lab.butler("certs renew")
        .exits(0, &["kubeconfig now expires"]);
    assert!(files().iter().all(|file| !before.contains(file)));
    assert_eq!(lab.clients_get_in(), [true; 2]);
    assert_eq!(lab.admin_certificates(), ["valid", "expiring"]);
    assert!(lab.butler("history").ok().contains("certs renew"));

    lab.write("butler.yaml", &file);
    assert_eq!(lab.butler("up -o json").json_lines().len(), 2);
}

#[test]
fn supplied_secrets_are_checked_copied_and_then_held_to() {
    let lab = Lab::new(&(cluster(1, 0) + "talos: {secrets: mine.yaml}"));
    lab.butler("validate").exits(2, &["cannot be read"]);
    lab.run("talosctl gen secrets -o mine.yaml").ok();
    let (text, secrets) = (lab.read("mine.yaml"), lab.yaml("mine.yaml"));
    let edited = |pointer: &str, value: &Json| {
        let mut edited = secrets.clone();
        *edited.pointer_mut(pointer).unwrap() = value.clone();
        edited.to_string()
    };
    let other_key = &secrets["certs"]["etcd"]["key"];
    for (content, complaint) in [
        (edited("/certs/k8s/key", other_key), "is not the key of"),
        (edited("/certs/os/crt", other_key), "`certs.os.crt`"),
        (edited("/trustdinfo", &Json::Null), "no `trustdinfo.token`"),
        (text.clone() + "sops: {}", "SOPS"),
        (text.replace("key: ", "key: ["), "not valid YAML"),
    ] {
        lab.write("mine.yaml", &content);
        lab.butler("validate").exits(2, &[complaint]);
    }
    let (authority, expired) = (
        &secrets["certs"]["os"],
        &mut secrets.clone()["certs"]["etcd"],
    );
    [expired["crt"], expired["key"]] = issue(authority, "etcd", -1);
    lab.write("mine.yaml", &edited("/certs/etcd", expired));
    lab.butler("up").exits(1, &["etcd-ca", "expired"]);
    assert!(!lab.path(SECRETS).exists());

    let up = || lab.butler("up --until talos-configured");
    lab.write("mine.yaml", &text);
    up().ok();
    assert_eq!(lab.read(SECRETS), text);
    let config = applied_config(&lab, "lab-cp-1");
    assert!(config.contains(authority["crt"].as_str().unwrap()));

    lab.write("mine.yaml", &secrets.to_string());
    up().exits(0, &["nothing had to change"]);
    lab.write("mine.yaml", &edited("/cluster/id", &"another".into()));
    up().exits(2, &["talos.secrets", "differ in cluster.id"]);
    let shown = lab.butler("validate -o json").ok() + &lab.transcript();
    let specs = crate::files::files_under(&lab.path("state/lab/specs"));
    let recorded: String = specs.iter().map(|file| lab.read(file)).collect();
    assert!(shown.contains("mine.yaml") && !recorded.contains("mine.yaml"));
    for (_, value) in text.lines().filter_map(|line| line.split_once(": ")) {
        assert!(!shown.contains(&value[..20]) && !recorded.contains(value));
    }

    lab.write("butler.yaml", &cluster(1, 0));
    a_node_of_another_cluster_with_the_same_secrets_is_not_ours(&lab, &config);
}

fn a_node_of_another_cluster_with_the_same_secrets_is_not_ours(lab: &Lab, config: &str) {
    let file = lab.read("butler.yaml");
    let renaming = "talos: {patches: [{cluster: {clusterName: other}}]}";
    lab.write("butler.yaml", &(file.clone() + renaming));
    (lab.butler("up --until talos-configured")).exits(2, &["talos.patches[0]", "clusterName"]);
    lab.write("butler.yaml", &file);

    let theirs = config.replace("clusterName: lab", "clusterName: other");
    lab.write("theirs.yaml", &theirs);
    lab.run("talosctl apply-config -f theirs.yaml").ok();
    let changes = lab.sandbox().changes;
    (lab.butler("up --until talos-configured --catch-up")).exits(1, &["another cluster"]);
    assert_eq!(lab.sandbox().changes, changes);
}
