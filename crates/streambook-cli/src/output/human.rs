//! Values as people read them.

use std::fmt::Display;

use serde_json::Value;
pub use streambook::internal::format_time as time;

const UNITS: [(u64, &str); 5] =
    [(86_400_000, "d"), (3_600_000, "h"), (60_000, "m"), (1000, "s"), (1, "ms")];

/// Formats a duration in its largest unit and the next, rounded down: `250ms`, `1m`, `3h 20m`.
pub fn duration(ms: u64) -> String {
    let mut units = UNITS.into_iter().skip_while(|(size, _)| ms < *size);
    let Some((size, unit)) = units.next() else { return "0s".to_owned() };
    match units.next().map(|(smaller, unit)| (ms % size / smaller, unit)) {
        Some((rest @ 1.., smaller)) => format!("{}{unit} {rest}{smaller}", ms / size),
        _ => format!("{}{unit}", ms / size),
    }
}

/// Formats the value, or a dash if there is none.
pub fn optional(value: Option<impl Display>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}

/// Joins the values, with commas between them.
pub fn joined(values: impl IntoIterator<Item = impl Display>) -> String {
    values.into_iter().map(|value| value.to_string()).collect::<Vec<_>>().join(", ")
}

/// Formats a count with its noun, such as `1 feed` or `2 feeds`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Formats a string without its quotes, and anything else as JSON.
pub fn scalar(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// Joins the first `most` items, and counts the rest.
pub fn some_of(items: impl ExactSizeIterator<Item = impl Display>, most: usize) -> String {
    let rest = items.len().saturating_sub(most);
    let named = joined(items.take(most));
    if rest == 0 { named } else { format!("{named}, and {rest} more") }
}
