//! Reading YAML as Go's programs do.

use serde_json::Value;

/// The documents of a YAML stream, without the empty ones. The error gives only a position,
/// because the text may hold keys.
pub fn documents(yaml: &str) -> Result<Vec<Value>, String> {
    /// Operators' definitions run to megabytes.
    const MOST_NODES: usize = 5_000_000;
    let mut options = serde_saphyr::Options::default();
    // As Kubernetes reads `defaultMode: 0644`.
    options.legacy_octal_numbers = true;
    if let Some(budget) = &mut options.budget {
        (budget.max_nodes, budget.max_events) = (MOST_NODES, 2 * MOST_NODES);
        budget.max_documents = 10_000;
    }
    let parsed = serde_saphyr::from_slice_multiple_with_options(yaml.as_bytes(), options);
    let mut documents: Vec<Value> = parsed.map_err(|error| match error.location() {
        Some(at) => format!("it is not valid YAML at line {}", at.line()),
        None => "it is not valid YAML".to_owned(),
    })?;
    documents.retain(|document| !document.is_null());
    Ok(documents)
}
