//! Reads the keys and values of a configuration file, and finds the line of each.

use streambook_model::document::Mistake;
use toml::de::DeValue;

use super::read::{line_at, toml_table, without_editor_marks};

/// A key at the top of a TOML file.
#[derive(Debug)]
pub struct Setting {
    /// The key, as it is written.
    pub key: String,
    /// The key's line, counted from 1.
    pub line: usize,
    /// Its value.
    pub value: SettingValue,
}

/// The value of a [`Setting`].
#[derive(Debug)]
pub enum SettingValue {
    /// A string.
    Text(String),
    /// A whole number.
    Integer(i128),
    /// `true` or `false`.
    Boolean(bool),
    /// An array.
    List(Vec<SettingValue>),
    /// A section, a dotted key or an inline table.
    Table,
    /// A fraction, a date, or a number that is too large.
    Other,
}

/// Returns the settings in the order of their lines.
///
/// # Errors
/// The text is not TOML.
pub fn parse_settings(text: &str) -> Result<Vec<Setting>, Mistake> {
    let text = &*without_editor_marks(text);
    let table = toml_table(text, "")?.into_inner();
    let mut settings = Vec::from_iter(table.iter().map(|(key, value)| Setting {
        key: key.get_ref().to_string(),
        line: line_at(text, key.span().start),
        value: value_of(value.get_ref()),
    }));
    settings.sort_by_key(|it| it.line);
    Ok(settings)
}

fn value_of(value: &DeValue<'_>) -> SettingValue {
    match value {
        DeValue::String(text) => SettingValue::Text(text.to_string()),
        DeValue::Integer(digits) => i128::from_str_radix(digits.as_str(), digits.radix())
            .map_or(SettingValue::Other, SettingValue::Integer),
        DeValue::Boolean(is_true) => SettingValue::Boolean(*is_true),
        DeValue::Array(items) => {
            SettingValue::List(items.iter().map(|it| value_of(it.get_ref())).collect())
        }
        DeValue::Table(_) => SettingValue::Table,
        DeValue::Float(_) | DeValue::Datetime(_) => SettingValue::Other,
    }
}
