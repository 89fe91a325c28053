//! A chart's values, read as Helm reads a values file.

use serde_json::{Map, Value as Json, json};

use super::Context;
use crate::credential::{HAS_PLACEHOLDER, HIDDEN, SHOW_SECRETS};
use crate::form::{Form, Key, Place, Reader};
use crate::yaml::{Node, Value};
use crate::{Chart, HelmChart};

#[derive(Clone, Default)]
pub struct Values {
    as_helm: Map<String, Json>,
    /// As earlier butlers read them, to whom `0440` was text.
    as_before: Map<String, Json>,
}

pub struct ValuesForm;

impl Form for ValuesForm {
    type Value = Values;

    fn read(&self, node: &Node, place: &Place, reader: &mut Reader<'_>) -> Option<Values> {
        match (as_helm(node, false), node.to_json()) {
            (json, _) if json.to_string().contains(HIDDEN) => {
                reader.refuse(place, HAS_PLACEHOLDER, SHOW_SECRETS)
            }
            (Json::Object(as_helm), Json::Object(as_before)) => Some(Values { as_helm, as_before }),
            _ => reader.refuse(
                place,
                &format!("must be a map, not {}", node.kind()),
                format!("write it like `{}`", self.example()),
            ),
        }
    }

    fn schema(&self) -> Json {
        json!({"type": "object"})
    }

    fn example(&self) -> String {
        "{key: value}".into()
    }
}

impl Key<Values> {
    /// The chart with these values. A release keeps an earlier butler's reading until they are
    /// edited, so that a newer butler upgrades nothing.
    pub(super) fn given_to(
        &self,
        (chart, version): (Chart, Option<String>),
        was: Option<&HelmChart>,
        context: Context<'_>,
    ) -> HelmChart {
        let Values { as_helm, as_before } = self.or(Values::default());
        let is_kept = context.upgrade.is_none()
            && was.is_some_and(|was| !was.read_as_helm && was.values == as_before);
        HelmChart {
            chart,
            version,
            read_as_helm: !is_kept && !as_helm.is_empty(),
            values: if is_kept { as_before } else { as_helm },
        }
    }
}

/// Keys stay text, and so does a version that Helm would respell, such as `1.30`.
fn as_helm(node: &Node, is_version: bool) -> Json {
    match &node.value {
        Value::List(items) => items.iter().map(|it| as_helm(it, is_version)).collect(),
        Value::Map(entries) => (entries.iter())
            .map(|it| (it.name(), as_helm(&it.value, names_version(it.name()))))
            .collect(),
        Value::Plain(text) => match (&**text, number(text)) {
            ("y" | "Y", _) => true.into(),
            ("n" | "N", _) => false.into(),
            (text, Some(number)) if is_version && spelling(&number) != text => text.into(),
            (_, Some(number)) => number,
            (_, None) => node.to_json(),
        },
        Value::Quoted(_) => node.to_json(),
    }
}

/// As `tag`, `imageTag` and `K8S_VERSIONS` do.
fn names_version(key: &str) -> bool {
    let key = key.trim_end_matches(['s', 'S']);
    key.to_lowercase().ends_with("version")
        || key.ends_with("Tag")
        || (key.rsplit(['_', '-', '.']).next()).is_some_and(|it| it.eq_ignore_ascii_case("tag"))
}

/// Helm has only floating-point numbers, and so drops a final `.0`.
fn spelling(number: &Json) -> String {
    number.as_f64().unwrap_or_default().to_string()
}

/// By the rules of Go's YAML 1.1 reader.
fn number(text: &str) -> Option<Json> {
    if text.starts_with('_') || text.starts_with("._") {
        return None;
    }
    let text = text.replace('_', "").to_lowercase();
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(&text);
    let (digits, radix) = match unsigned.split_at_checked(2) {
        Some(("0x", digits)) => (digits, 16),
        Some(("0o", digits)) => (digits, 8),
        Some(("0b", digits)) => (digits, 2),
        _ if unsigned.starts_with('0') => (unsigned, 8),
        _ => (unsigned, 10),
    };
    let whole = (u64::from_str_radix(digits, radix).ok()).filter(|_| !digits.starts_with('+'));
    let whole = whole.and_then(|size| match text.starts_with('-') {
        true => 0i64.checked_sub_unsigned(size).map(Json::from),
        false => Some(size.into()),
    });
    whole.or_else(|| serde_json::Number::from_f64(text.parse().ok()?).map(Json::Number))
}
