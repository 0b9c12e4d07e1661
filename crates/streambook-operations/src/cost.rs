//! Estimates of the memory that a request will take, made before it is spent.

use streambook::{
    Catalog, Properties, Reads, StreamIdentifier, StreamMetadata,
    data::{Entry, limits::EVENT_TIMES_MAX},
    internal::{CatalogInternals, FeedSelection, check_limit},
    limits,
};

use crate::json;

/// A body exists as text, as parsed values, as an entry and as rows.
pub const BODY_COPIES: usize = 4;
/// An answer exists as values, as text and as redacted text.
pub(crate) const ANSWER_COPIES: usize = 3;
/// Parsing takes this much for each value, however short its text is.
const VALUE_BYTES: usize = 96;
/// This is enough for the largest command: 250,000 declarations with every field.
const VALUES_MAX: usize = 4 * 1024 * 1024;
/// This is far above any valid object, so that a near miss gets the catalog's more exact refusal.
const FIELDS_MAX: usize = 10 * limits::PROPERTIES_MAX;
/// This is also the parser's own limit.
const DEPTH_MAX: usize = 128;
/// Changing a feed takes this much for its events, its rows and their index, apart from its key.
const FEED_BYTES: usize = 1024;
/// Each of those events and rows repeats the key.
const FEED_KEY_COPIES: usize = 16;
/// A log id takes this much in memory, and about as much in JSON.
const LOG_ID_BYTES: usize = 8;
/// The size of a stream's record, apart from its log ids and its text.
pub(crate) const RECORD_BYTES: usize = 512;
/// The size of a partition's entry, apart from its payload and its event times.
const ENTRY_BYTES: usize = 128;

/// A JSON list or object whose end has not been reached.
struct Container {
    /// What it holds, in the words of a refusal.
    what: &'static str,
    count: usize,
    count_max: usize,
}

/// Returns the memory that it takes to parse this JSON and to act on it.
///
/// # Errors
/// The text has more values or levels than any request can use. Parsed, they would take up to 30
/// times its size.
pub fn of_json(text: &[u8]) -> streambook::Result<usize> {
    let mut open: Vec<Container> = Vec::new();
    let mut values = 1;
    let mut bytes = text.iter();
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => {
                // This skips to the closing quote, and steps over each escaped byte.
                while bytes.find(|it| matches!(it, b'"' | b'\\')) == Some(&b'\\') {
                    bytes.next();
                }
            }
            b'[' => open.push(Container {
                what: "items in a JSON list",
                count: 0,
                count_max: EVENT_TIMES_MAX,
            }),
            b'{' => open.push(Container {
                what: "fields in a JSON object",
                count: 0,
                count_max: FIELDS_MAX,
            }),
            b']' | b'}' => drop(open.pop()),
            _ => {}
        }
        let starts_value = matches!(byte, b'[' | b'{' | b',');
        if starts_value && let Some(container) = open.last_mut() {
            values += 1;
            container.count += 1;
            check_limit(container.what, container.count, container.count_max)?;
            check_limit("levels of nesting in a JSON text", open.len(), DEPTH_MAX)?;
            check_limit("values in a JSON text", values, VALUES_MAX)?;
        }
    }
    Ok(BODY_COPIES * text.len() + VALUE_BYTES * values)
}

/// Returns the memory that it takes to answer with an entry of a partition.
pub(crate) fn of_entry(entry: &Entry) -> usize {
    // As text in JSON, a control character takes six bytes.
    let escaped = entry.payload.iter().filter(|byte| byte.is_ascii_control()).count();
    let event_time_bytes = size_of_val(entry.event_times.as_slice());
    ANSWER_COPIES * (ENTRY_BYTES + entry.payload.len() + event_time_bytes) + 5 * escaped
}

/// Returns the memory that it takes to change every selected feed.
pub(crate) fn of_feeds(
    catalog: &Catalog,
    selection: FeedSelection<'_>,
) -> streambook::Result<usize> {
    let (feeds, key_bytes) = catalog.reading(Reads::Local).size_of_feeds(selection)?;
    Ok(FEED_BYTES * feeds + FEED_KEY_COPIES * key_bytes)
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

    /// Returns the current size of a stream. A missing one has none, and the write will report it.
    pub(crate) fn of_stream(catalog: &Catalog, id: &StreamIdentifier) -> Self {
        catalog.reading(Reads::Local).load_stream(id).map_or(Self::default(), |it| Self::of(&it))
    }

    pub(crate) fn of(stream: &StreamMetadata) -> Self {
        let StreamMetadata { config, partitioning, schema, properties, .. } = stream;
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

    /// Returns the memory that it takes to write such a record, and to answer with it.
    pub(crate) fn cost(self) -> usize {
        BODY_COPIES * self.bytes()
    }
}

pub(crate) fn map_bytes(map: &Properties) -> usize {
    map.iter().map(|(key, value)| key.len() + value.len() + r#""":"","#.len()).sum()
}
