//! Property strings, as in `tank:vm-100-disk-1,discard=on`, and the values in them.

const UNITS: [(&str, u32); 5] = [("T", 40), ("G", 30), ("M", 20), ("K", 10), ("", 0)];

/// The first part of `a,b=c,d=e`.
pub fn head(value: &str) -> &str {
    value.split(',').next().unwrap_or_default()
}

pub fn option<'a>(value: &'a str, name: &str) -> Option<&'a str> {
    (value.split(',')).find_map(|part| part.strip_prefix(name)?.strip_prefix('='))
}

pub fn without(value: &str, name: &str) -> String {
    Vec::from_iter(value.split(',').filter(|it| option(it, name).is_none())).join(",")
}

pub fn has_only_options(value: &str, known: &[&str]) -> bool {
    let is_known = |(name, _): (&str, &str)| known.contains(&name);
    (value.split(',')).all(|part| part.split_once('=').is_some_and(is_known))
}

pub fn flag(value: &str) -> Option<&'static str> {
    match value {
        "1" | "on" | "yes" | "true" => Some("1"),
        "0" | "off" | "no" | "false" => Some("0"),
        _ => None,
    }
}

/// Reads `20G`. A bare number is in bytes.
pub fn bytes(size: &str) -> Option<u64> {
    let scaled = |(unit, shift)| Some((size.strip_suffix(unit)?, shift));
    let (number, shift) = UNITS.into_iter().find_map(scaled)?;
    number.parse::<u64>().ok()?.checked_mul(1 << shift)
}

/// In the largest unit that fits.
pub fn size(bytes: u64) -> String {
    let fits = |(_, shift): &(_, u32)| bytes.trailing_zeros() >= *shift;
    let (unit, shift) = UNITS.into_iter().find(fits).unwrap_or_default();
    format!("{}{unit}", bytes >> shift)
}
