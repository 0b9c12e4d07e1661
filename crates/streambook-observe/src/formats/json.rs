//! Reads event rows from JSON Lines and JSON arrays. Only the needed values of a record are kept.

use std::{borrow::Cow, fmt};

use serde::{
    Deserialize, Serialize,
    de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor},
};
use serde_json::value::RawValue;
use streambook_text::quoted;

use super::{
    chunks::{Chunks, Format},
    job::FileJob,
    json_values::{Framing, Members, cell, describe_error, is_unfinished, without_non_finite},
};
use crate::{
    error::FileError,
    layout::{Layout, SourceColumn, is_time_column_name},
    options::values::{Column, Field},
    scan::sink::RowSink,
    summary::feeds::FeedId,
};

/// Several records are sampled, since the first may be acknowledgements that lack an event's
/// fields.
const SAMPLE_RECORDS: usize = 8;
const SAMPLE_COLUMNS: usize = 512;
const SAMPLE_DEPTH: usize = 3;

/// A record's values go into slots: four identity fields, then the time, then the date.
const SLOTS: usize = 6;
const TIME: usize = Field::Time as usize;
const DATE: usize = 5;
type Values<'a> = [Option<&'a RawValue>; SLOTS];

/// The columns of the first records. `paths` holds the JSON path of each of `columns`.
#[derive(Default)]
struct Sample {
    /// The first record, if it is an array of names.
    header: Vec<String>,
    columns: Vec<SourceColumn>,
    paths: Vec<Vec<String>>,
}

impl Sample {
    /// Adds a record's members. Nested values come last, so that a position counts only the
    /// record's own members.
    fn add(&mut self, parent: &[String], members: Vec<(Option<String>, &RawValue)>) {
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
    fn add_mapped(&mut self, job: &FileJob, records: &[(u64, &[u8])]) {
        for mapping in &job.context.options.columns {
            let Column::Name(name) = &mapping.source else { continue };
            if self.columns.iter().any(|column| column.name.as_ref() == Some(name)) {
                continue;
            }
            let steps = name.split(['.', '[', ']']).filter(|step| !step.is_empty());
            let path: Vec<_> = steps.take(64).map(str::to_owned).collect();
            let mut tree = PathTree::default();
            tree.insert(&path, 0);
            if let Some(value) = records.iter().find_map(|(_, text)| tree.extract(text).ok()?[0]) {
                self.columns.push(SourceColumn {
                    name: Some(name.clone()),
                    sample: cell(value).as_bytes().into(),
                });
                self.paths.push(path);
            }
        }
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

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Json {
    framing: Framing,
    line_end: u8,
    layout: Layout,
    tree: PathTree,
    time_name: String,
}

impl Json {
    /// Finds the format, and skips to the first record. Returns `None` if there is no whole record.
    pub fn detect(
        chunks: &mut Chunks,
        framing: Framing,
        job: &FileJob,
    ) -> Result<Option<Self>, FileError> {
        let line_end = chunks.line_end();
        chunks.skip(framing.prefix_length(chunks.head()));
        if framing.records(chunks.head(), 1, line_end).nth(SAMPLE_RECORDS).is_none() {
            chunks.extend_head()?;
        }
        chunks.fill_records(|text| framing.complete_length(text))?;

        let head = without_non_finite(chunks.head());
        let records: Vec<_> =
            framing.records(&head, chunks.position().line, line_end).take(SAMPLE_RECORDS).collect();
        let mut sample = Sample::default();
        let mut header_length = 0;
        for (number, (_, text)) in records.iter().enumerate() {
            let Ok(Members(members)) = serde_json::from_slice(text) else { continue };
            let names = || members.iter().map(|(name, value)| name.is_none().then(|| cell(value)));
            if number == 0
                && names().flatten().any(|name| is_time_column_name(&name, job.context.options))
            {
                sample.header = names().flatten().map(Cow::into_owned).collect();
                header_length = text.as_ptr_range().end.addr() - head.as_ptr().addr();
            } else {
                sample.add(&[], members);
            }
        }
        let Some(&(line, first)) = records.get(usize::from(header_length > 0)) else {
            return Ok(None);
        };
        if sample.columns.is_empty() {
            match serde_json::from_slice::<Members>(first) {
                Err(_) if records.len() == 1 && is_unfinished(first) => return Ok(None),
                Err(error) => return Err(FileError::new(describe_error(&error)).at(line)),
                Ok(_) => {}
            }
        }
        sample.add_mapped(job, &records);
        let layout = Layout::resolve(&sample.columns, job.path_identity, job.context.options)
            .map_err(|it| it.at(line))?;
        chunks.skip(header_length);
        Ok(Some(Self::new(framing, line_end, layout, &sample)))
    }

    fn new(framing: Framing, line_end: u8, layout: Layout, sample: &Sample) -> Self {
        let mut tree = PathTree::default();
        let columns = layout.identity.into_iter().chain([Some(layout.time), layout.date]);
        for (slot, column) in columns.enumerate() {
            if let Some(column) = column {
                tree.insert(&sample.paths[column], slot);
            }
        }
        let name = sample.columns[layout.time].name.as_ref();
        let time_name = name.map_or(format!("item {}", layout.time + 1), quoted);
        Self { framing, line_end, layout, tree, time_name }
    }
}

impl Format for Json {
    fn layout(&self) -> &Layout {
        &self.layout
    }

    fn complete_length(&self, text: &[u8]) -> usize {
        self.framing.complete_length(text)
    }

    fn parse(&self, text: &[u8], line: u64, sink: &mut RowSink) {
        for (line, record) in self.framing.records(&without_non_finite(text), line, self.line_end) {
            let cells = match self.tree.extract(record) {
                Ok(values) if values[TIME].is_some() => values.map(|value| value.map(cell)),
                Ok(_) => {
                    sink.unreadable_row(line, || format!("the record has no {}", self.time_name));
                    continue;
                }
                Err(error) => {
                    sink.unreadable_row(line, || describe_error(&error));
                    continue;
                }
            };
            let bytes = |slot: usize| cells[slot].as_deref().unwrap_or_default().as_bytes();
            let time: Cow<[u8]> = match cells[DATE] {
                Some(_) => [bytes(DATE), bytes(TIME)].join(&b' ').into(),
                None => bytes(TIME).into(),
            };
            sink.row(line, [0, 1, 2, 3].map(bytes), sink.context.times.read(&time), &time);
        }
    }

    fn is_half_written(&self, tail: &[u8], _: &[FeedId], _: &FileJob) -> bool {
        match self.framing.records(tail, 1, self.line_end).next() {
            Some((_, record)) => is_unfinished(record),
            None => self.framing == Framing::Array && !tail.trim_ascii().ends_with(b"]"),
        }
    }
}

/// A tree of the JSON paths to extract. Each node stands for one value of a record.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct PathTree {
    /// The slots that this value fills.
    slots: Vec<usize>,
    branches: Vec<Branch>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Branch {
    key: String,
    /// The key as an index into an array, from 0.
    index: Option<usize>,
    tree: PathTree,
}

impl PathTree {
    fn insert(&mut self, path: &[String], slot: usize) {
        let Some((key, rest)) = path.split_first() else {
            self.slots.push(slot);
            return;
        };
        if let Some(branch) = self.branches.iter_mut().find(|branch| branch.key == *key) {
            branch.tree.insert(rest, slot);
            return;
        }
        let mut tree = Self::default();
        tree.insert(rest, slot);
        self.branches.push(Branch { key: key.clone(), index: key.parse().ok(), tree });
    }

    fn extract<'a>(&self, record: &'a [u8]) -> serde_json::Result<Values<'a>> {
        let mut values = Values::default();
        match str::from_utf8(record) {
            // Checking the text once is quicker than checking each string in it.
            Ok(text) => self.extract_from(serde_json::Deserializer::from_str(text), &mut values)?,
            Err(_) => {
                self.extract_from(serde_json::Deserializer::from_slice(record), &mut values)?
            }
        }
        Ok(values)
    }

    fn extract_from<'a>(
        &self,
        mut json: serde_json::Deserializer<impl serde_json::de::Read<'a>>,
        values: &mut Values<'a>,
    ) -> serde_json::Result<()> {
        json.deserialize_any(Extractor { tree: self, values })?;
        json.end()
    }

    /// Stores a scalar in this node's slots, or descends into an object or an array.
    fn visit<'a>(&self, value: &'a RawValue, values: &mut Values<'a>) -> serde_json::Result<()> {
        if !value.get().starts_with(['{', '[']) {
            for slot in &self.slots {
                values[*slot] = Some(value);
            }
        } else if !self.branches.is_empty() {
            self.extract_from(serde_json::Deserializer::from_str(value.get()), values)?;
        }
        Ok(())
    }
}

/// Visits an object or an array, and fills the slots that `tree` names.
struct Extractor<'w, 'a> {
    tree: &'w PathTree,
    values: &'w mut Values<'a>,
}

impl<'de> Visitor<'de> for Extractor<'_, 'de> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a record")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(tree) = map.next_key_seed(KeyLookup(self.tree))? {
            match tree {
                Some(tree) => {
                    tree.visit(map.next_value()?, self.values).map_err(serde::de::Error::custom)?
                }
                None => {
                    map.next_value::<IgnoredAny>()?;
                }
            }
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let mut index = 0;
        while let Some(item) = items.next_element()? {
            if let Some(branch) = self.tree.branches.iter().find(|it| it.index == Some(index)) {
                branch.tree.visit(item, self.values).map_err(serde::de::Error::custom)?;
            }
            index += 1;
        }
        Ok(())
    }
}

/// Looks a key up without copying it. Case matters, since exchanges use both `s` and `S`.
struct KeyLookup<'w>(&'w PathTree);

impl<'de, 'w> DeserializeSeed<'de> for KeyLookup<'w> {
    type Value = Option<&'w PathTree>;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        deserializer.deserialize_str(self)
    }
}

impl<'w> Visitor<'_> for KeyLookup<'w> {
    type Value = Option<&'w PathTree>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a key")
    }

    fn visit_str<E>(self, key: &str) -> Result<Self::Value, E> {
        Ok(self.0.branches.iter().find(|branch| branch.key == key).map(|branch| &branch.tree))
    }
}
