//! Reading an API server's metrics.

use butler_ports::DeprecatedRequest;

pub fn deprecated_requests(metrics: &str) -> Vec<DeprecatedRequest> {
    metrics.lines().filter_map(deprecated_request).collect()
}

/// Its labels are names and versions, so none holds a comma or an escape.
fn deprecated_request(line: &str) -> Option<DeprecatedRequest> {
    let sample = line.strip_prefix("apiserver_requested_deprecated_apis{")?;
    let (labels, _) = sample.split_once('}')?;
    let label = |name: &str| {
        let mut pairs = labels.split(',').filter_map(|it| it.split_once('='));
        let value = pairs.find(|(key, _)| *key == name);
        value.map_or("", |(_, value)| value.trim_matches('"'))
    };
    Some(DeprecatedRequest {
        api_version: match label("group") {
            "" => label("version").to_owned(),
            group => format!("{group}/{}", label("version")),
        },
        plural: label("resource").to_owned(),
        removed_in: format!("{}.0", label("removed_release")).parse().ok(),
    })
}

#[cfg(test)]
mod tests {
    use butler_model::Version;

    use super::*;

    #[test]
    fn deprecated_requests_are_picked_from_among_the_metrics() {
        let metrics = r#"# TYPE apiserver_requested_deprecated_apis gauge
apiserver_requested_deprecated_apis{group="",removed_release="",resource="endpoints",subresource="",version="v1"} 1
apiserver_requested_deprecated_apis{group="storage.k8s.io",removed_release="1.37",resource="volumeattributesclasses",subresource="",version="v1beta1"} 1
apiserver_requested_deprecated_apis{group="cut short
apiserver_request_total{group="apps",resource="deployments",version="v1"} 7
"#;
        let found = deprecated_requests(metrics);
        let found = Vec::from_iter(
            found
                .iter()
                .map(|it| (&*it.api_version, &*it.plural, it.removed_in)),
        );
        let removal = Some(Version::new(1, 37, 0));
        assert_eq!(
            found,
            [
                ("v1", "endpoints", None),
                ("storage.k8s.io/v1beta1", "volumeattributesclasses", removal)
            ]
        );
    }
}
