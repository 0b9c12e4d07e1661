//! Estimates of the memory that a request will take, made before it is spent.

use streambook::{
    BindingId, Catalog, Properties, Reads, StreamIdentifier, StreamMetadata,
    data::limits::EVENT_TIMES_MAX,
    internal::{CatalogInternals, check_limit},
    limits,
};

use super::json;

/// A body exists as text, as parsed values, as an entry and as rows.
pub(crate) const BODY_COPIES: usize = 4;
/// An answer exists as values, as text and as redacted text.
pub(crate) const ANSWER_COPIES: usize = 3;
/// What parsing takes for each value, however short its text is.
const VALUE_BYTES: usize = 96;
/// Enough for the largest command: 250,000 declarations with every field.
const VALUES_MAX: usize = 4 * 1024 * 1024;
/// Far above what any object takes, so that a near miss gets the catalog's more exact refusal.
const FIELDS_MAX: usize = 10 * limits::PROPERTIES_MAX;
/// The parser's own limit.
const DEPTH_MAX: usize = 128;
/// What releasing a feed takes: two events, its rows and their index, apart from its key.
const RELEASE_BYTES: usize = 1024;
/// Each of those events and rows repeats the key.
const RELEASE_KEY_COPIES: usize = 16;
/// A log id in memory, and about as much in JSON.
const LOG_ID_BYTES: usize = 8;
/// The rest of a small stream's record.
pub(crate) const RECORD_BYTES: usize = 512;

/// The memory that it takes to parse this JSON and to act on it.
///
/// # Errors
/// It has more values or levels than any request can use. Those would take up to 30 times its size.
pub(crate) fn of_json(text: &[u8]) -> streambook::Result<usize> {
    // For each list or object that is open: what it counts, its limit, and its count so far.
    let mut open: Vec<(&str, usize, usize)> = Vec::new();
    let (mut values, mut bytes) = (1, text.iter());
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => {
                while bytes.find(|it| matches!(it, b'"' | b'\\')) == Some(&b'\\') {
                    bytes.next();
                }
            }
            b'[' => open.push(("items in a JSON list", EVENT_TIMES_MAX, 0)),
            b'{' => open.push(("fields in a JSON object", FIELDS_MAX, 0)),
            b']' | b'}' => drop(open.pop()),
            _ => {}
        }
        if let (b'[' | b'{' | b',', Some((what, most, count))) = (byte, open.last_mut()) {
            (values, *count) = (values + 1, *count + 1);
            check_limit(what, *count, *most)?;
            check_limit("levels of nesting in a JSON text", open.len(), DEPTH_MAX)?;
            check_limit("values in a JSON text", values, VALUES_MAX)?;
        }
    }
    Ok(BODY_COPIES * text.len() + VALUE_BYTES * values)
}

/// The memory that it takes to release every feed of a binding.
pub(crate) fn of_release(catalog: &Catalog, binding: &BindingId) -> streambook::Result<usize> {
    let (feeds, key_bytes) = catalog.reading(Reads::Local).size_of_binding(binding)?;
    Ok(RELEASE_BYTES * feeds + RELEASE_KEY_COPIES * key_bytes)
}

/// The size of a stream's record, in memory or as JSON.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct RecordSize {
    pub(crate) partitions: usize,
    pub(crate) text_bytes: usize,
}

impl RecordSize {
    pub(crate) fn of_partitions(partitions: usize) -> Self {
        Self { partitions: partitions.min(limits::PARTITIONS_MAX), text_bytes: 0 }
    }

    /// That of a stream as it is now. A write's own refusal tells of a stream that is missing.
    pub(crate) fn of_stream(catalog: &Catalog, id: &StreamIdentifier) -> Self {
        let Ok(stream) = catalog.reading(Reads::Local).load_stream(id) else {
            return Self::default();
        };
        let StreamMetadata { config, partitioning, schema, properties, .. } = &*stream;
        let maps = [&config.properties, &partitioning.config, &schema.properties, properties];
        let policy_bytes = stream.materialization.as_ref().map_or(0, json::size);
        let text_bytes = maps.into_iter().map(map_bytes).sum::<usize>() + policy_bytes;
        Self { partitions: stream.layout.log_count(), text_bytes }
    }

    pub(crate) fn at_least(self, other: Self) -> Self {
        Self {
            partitions: self.partitions.max(other.partitions),
            text_bytes: self.text_bytes.max(other.text_bytes),
        }
    }

    pub(crate) fn bytes(self) -> usize {
        RECORD_BYTES + LOG_ID_BYTES * self.partitions + self.text_bytes
    }

    /// The memory that it takes to write such a record, and to answer with it.
    pub(crate) fn cost(self) -> usize {
        BODY_COPIES * self.bytes()
    }
}

pub(crate) fn map_bytes(map: &Properties) -> usize {
    map.iter().map(|(key, value)| key.len() + value.len() + r#""":"","#.len()).sum()
}
