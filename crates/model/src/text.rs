//! Lists in messages.

/// "a, b, c and 7 more", to keep a message short however many nodes there are.
pub fn some_of<T: std::fmt::Display>(items: impl IntoIterator<Item = T>) -> String {
    const SHOWN: usize = 3;
    let mut items = items.into_iter();
    let shown: Vec<_> = (items.by_ref().take(SHOWN))
        .map(|item| item.to_string())
        .collect();
    match items.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// One item a line, up to a screenful.
pub fn bullets(items: &[impl std::fmt::Display]) -> String {
    const SHOWN: usize = 20;
    let mut lines: Vec<_> = items.iter().take(SHOWN).map(ToString::to_string).collect();
    if items.len() > SHOWN {
        lines.push(format!("and {} more", items.len() - SHOWN));
    }
    lines.iter().flat_map(|line| ["\n  - ", line]).collect()
}
