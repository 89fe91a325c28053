//! Which requests for a kubelet's serving certificate deserve one. Kubernetes approves none itself,
//! as it cannot tell which addresses a node really has.

use std::net::Ipv4Addr;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;
use x509_parser::prelude::{FromDer, GeneralName, ParsedExtension, X509CertificationRequest};

use butler_model::Node;

const SIGNER: &str = "kubernetes.io/kubelet-serving";

const USAGES: [&str; 3] = ["digital signature", "key encipherment", "server auth"];

/// The node that has asked, as the API server has authenticated it.
pub fn requester(request: &Value) -> Option<&str> {
    let spec = &request["spec"];
    let name = spec["username"].as_str()?.strip_prefix("system:node:")?;
    let is_node = spec["groups"]
        .as_array()?
        .iter()
        .any(|it| it == "system:nodes");
    (is_node && spec["signerName"] == SIGNER).then_some(name)
}

/// Whether this node has asked, and for nothing but its own name and addresses.
pub fn is_genuine(request: &Value, node: &Node) -> bool {
    let only_serves = |it: &Vec<Value>| it.iter().all(|it| USAGES.iter().any(|usage| it == usage));
    requester(request) == Some(node.name.as_str())
        && request["spec"]["usages"]
            .as_array()
            .is_some_and(only_serves)
        && names_only(request, node) == Some(true)
}

fn names_only(request: &Value, node: &Node) -> Option<bool> {
    let text = BASE64_STANDARD
        .decode(request["spec"]["request"].as_str()?)
        .ok()?;
    let block = pem::parse(text).ok()?;
    let (_, parsed) = X509CertificationRequest::from_der(block.contents()).ok()?;
    let subject = &parsed.certification_request_info.subject;
    let common = Vec::from_iter(subject.iter_common_name().map(|it| it.as_str().ok()));
    let groups = Vec::from_iter(subject.iter_organization().map(|it| it.as_str().ok()));
    let is_own = |name: &GeneralName<'_>| match *name {
        GeneralName::DNSName(name) => name == node.name.as_str(),
        GeneralName::IPAddress(&[a, b, c, d]) => {
            [node.address, node.internal_address].contains(&Ipv4Addr::new(a, b, c, d))
        }
        _ => false,
    };
    let is_harmless = |extension: &ParsedExtension<'_>| match extension {
        ParsedExtension::SubjectAlternativeName(names) => names.general_names.iter().all(is_own),
        _ => false,
    };
    Some(
        common == [Some(format!("system:node:{}", node.name).as_str())]
            && groups == [Some("system:nodes")]
            && parsed.requested_extensions()?.all(is_harmless),
    )
}

/// What a kubelet would create, with the identity that the API server adds.
#[cfg(any(test, feature = "testing"))]
#[allow(clippy::unwrap_used, reason = "only tests run it")]
pub fn sample(node: &str, names: &[String]) -> Value {
    use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair};

    let user = format!("system:node:{node}");
    let mut params = CertificateParams::new(names).unwrap();
    params.distinguished_name = DistinguishedName::new();
    params
        .distinguished_name
        .push(DnType::OrganizationName, "system:nodes");
    params.distinguished_name.push(DnType::CommonName, &user);
    let request = params
        .serialize_request(&KeyPair::generate().unwrap())
        .unwrap();
    serde_json::json!({"spec": {
        "signerName": SIGNER,
        "username": user,
        "groups": ["system:nodes", "system:authenticated"],
        "usages": ["digital signature", "server auth"],
        "request": BASE64_STANDARD.encode(request.pem().unwrap()),
    }})
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use butler_model::Role;

    #[test]
    fn only_a_node_that_asks_for_its_own_names_is_believed() {
        let address = Ipv4Addr::new(192, 0, 2, 11);
        let node = Node {
            name: "lab-cp-1".into(),
            role: Role::ControlPlane,
            uuid: uuid::Uuid::nil(),
            mac: None,
            address,
            internal_address: address,
        };
        let asking = |node, names: [&str; 2]| sample(node, &names.map(String::from));
        let own = asking("lab-cp-1", ["lab-cp-1", "192.0.2.11"]);
        assert!(is_genuine(&own, &node));

        let altered = |field: &str, value| {
            let mut request = own.clone();
            request["spec"][field] = value;
            request
        };
        let anothers = asking("lab-cp-2", ["lab-cp-1", "192.0.2.11"]);
        for request in [
            asking("lab-cp-1", ["lab-cp-1", "192.0.2.10"]),
            asking("lab-cp-1", ["kubernetes.default", "192.0.2.11"]),
            altered("request", anothers["spec"]["request"].clone()),
            anothers,
            altered("request", json!("AAAA")),
            altered("groups", json!(["system:authenticated"])),
            altered("usages", json!(["server auth", "client auth"])),
            altered("signerName", json!("kubernetes.io/kube-apiserver-client")),
        ] {
            assert!(!is_genuine(&request, &node), "{request}");
        }
    }
}
