//! Finds the columns of JSON text from its first rows.

use std::borrow::Cow;

use serde_json::value::RawValue;

use super::{
    json_paths::PathTree,
    json_values::{Members, cell},
};
use crate::{
    layout::SourceColumn,
    options::{observe::ObserveOptions, values::json_path_steps},
    time::reader::TimeReader,
};

const SAMPLE_COLUMNS: usize = 512;
const SAMPLE_DEPTH: usize = 3;

/// The columns of the first records. `paths` holds the JSON path of each of `columns`.
#[derive(Default)]
pub(super) struct Sample {
    /// The first record, if it is an array of names.
    pub header: Vec<String>,
    pub columns: Vec<SourceColumn>,
    pub paths: Vec<Vec<String>>,
    /// The path of each array that holds objects or arrays, and the values of the first of those.
    lists: Vec<(String, Vec<String>)>,
}

impl Sample {
    /// Adds a record's members. Nested values come last, so that a position counts only the
    /// record's own members.
    pub fn add(&mut self, parent: &[String], members: Vec<(Option<String>, &RawValue)>) {
        let mut nested = Vec::new();
        for (index, (key, value)) in members.into_iter().enumerate().take(SAMPLE_COLUMNS) {
            let path = [parent, &[key.clone().unwrap_or_else(|| index.to_string())]].concat();
            let is_nested = value.get().starts_with(['{', '[']);
            let name = if key.is_none() && parent.is_empty() {
                self.header.get(index).cloned()
            } else {
                Some(path.join("."))
            };
            self.add_column(name, &path, if is_nested { Cow::default() } else { cell(value) });
            if let Some(values) = first_item_values(value) {
                self.lists.push((path.join("."), values));
            }
            if value.get().starts_with('{') && path.len() < SAMPLE_DEPTH {
                nested.push((path, value));
            }
        }
        for (path, value) in nested {
            if let Ok(Members(members)) = serde_json::from_str(value.get()) {
                self.add(&path, members);
            }
        }
    }

    /// Adds the paths that `--column` names inside arrays or deeply nested, such as `data.0.s` or
    /// `data[0].s`.
    pub fn add_mapped(&mut self, options: &ObserveOptions, records: &[(u64, &[u8])]) {
        for name in options.columns.iter().flat_map(|mapping| mapping.source.names()) {
            if self.columns.iter().any(|column| column.name.as_ref() == Some(&name)) {
                continue;
            }
            let path: Vec<_> = json_path_steps(&name).take(64).map(str::to_owned).collect();
            let mut tree = PathTree::default();
            tree.insert(&path, 0);
            if let Some(value) = records.iter().find_map(|(_, text)| tree.extract(text).ok()?[0]) {
                self.columns
                    .push(SourceColumn { name: Some(name), sample: cell(value).as_bytes().into() });
                self.paths.push(path);
            }
        }
    }

    /// Returns the path of a list whose items have times of their own, and so may be the rows.
    pub fn list_with_times(&self, options: &ObserveOptions) -> Option<&str> {
        let is_time =
            |value: &String| TimeReader::approximate_ms(value.as_bytes(), options).is_some();
        let (path, _) = self.lists.iter().find(|(_, values)| values.iter().any(is_time))?;
        Some(path)
    }

    /// Adds a column, or gives a known one its first value that is not empty.
    fn add_column(&mut self, name: Option<String>, path: &[String], value: Cow<str>) {
        match self.paths.iter().position(|known| known == path) {
            Some(known) if self.columns[known].sample.is_empty() => {
                self.columns[known].sample = value.as_bytes().into()
            }
            None if self.paths.len() < SAMPLE_COLUMNS => {
                self.columns.push(SourceColumn { name, sample: value.as_bytes().into() });
                self.paths.push(path.to_vec());
            }
            _ => {}
        }
    }
}

/// Returns the values of an array's first item, if that is an object or an array.
fn first_item_values(array: &RawValue) -> Option<Vec<String>> {
    let items = array.get().strip_prefix('[')?;
    let Members(members) = serde_json::Deserializer::from_str(items).into_iter().next()?.ok()?;
    Some(members.iter().take(SAMPLE_COLUMNS).map(|(_, value)| cell(value).into_owned()).collect())
}
