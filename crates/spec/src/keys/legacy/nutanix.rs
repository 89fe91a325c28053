//! `managementCluster.nutanix`.

use url::Url;

use super::{CERTIFICATE, OldCluster};
use crate::Credential;
use crate::form::{Block, Key, Secret, block};
use crate::keys::nutanix::{ENDPOINT, NutanixKeys, USERNAME, reference};
use crate::problem::Report;

block! {
    pub(super) struct OldNutanix {
        /// Prism Central.
        endpoint: Url = ENDPOINT,
        /// Who logs in.
        username: String = USERNAME,
        /// Their password.
        password: Credential = Secret { variable: "NUTANIX_PASSWORD" },
        /// The AHV cluster.
        cluster_UUID: String = reference("ahv1"),
        /// The subnet.
        subnet_UUID: String = reference("vlan20"),
    }
}

pub(super) fn translate(
    block: &Key<OldNutanix>,
    cluster: &OldCluster,
    report: &mut Report,
) -> Key<NutanixKeys> {
    let (old, place) = (block.keys().into_owned(), &block.place);
    report.warn(old.endpoint.problem(CERTIFICATE.0, CERTIFICATE.1));
    let endpoint = "set it, as in `https://prism.example.net:9440`";
    let password = "set it, as in `{env: NUTANIX_PASSWORD}`";
    let keys = NutanixKeys {
        endpoint: old.endpoint.required(endpoint, report),
        username: old.username.required("set it, as in `butler`", report),
        password: old.password.required(password, report),
        cluster: (old.cluster_UUID).required("set it to the cluster's UUID or name", report),
        subnet: (old.subnet_UUID).required("set it to the subnet's UUID or name", report),
        image: cluster.image(report),
        ..NutanixKeys::absent(place, false)
    };
    Key::implied(keys, place)
}
