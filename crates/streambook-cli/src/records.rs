//! The JSON form of the entries in a partition's log.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Serialize;
use streambook::{
    UnixMs,
    data::{Entry, Offset},
};

/// An entry, whose payload is text if it is UTF-8 and otherwise Base64.
#[derive(Debug, Serialize)]
pub struct ShownEntry {
    pub offset: Offset,
    pub number_of_records: u32,
    #[serde(flatten)]
    pub payload: Payload,
}

#[derive(Debug, Serialize)]
pub enum Payload {
    #[serde(rename = "payload")]
    Text(String),
    #[serde(rename = "payload_base64")]
    Base64(String),
}

/// An entry with its times.
#[derive(Debug, Serialize)]
pub struct TimedEntry {
    #[serde(flatten)]
    pub entry: ShownEntry,
    pub timestamp: UnixMs,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub event_times: Vec<UnixMs>,
}

impl From<&Entry> for ShownEntry {
    fn from(Entry { header, payload, .. }: &Entry) -> Self {
        let payload = match str::from_utf8(payload) {
            Ok(text) => Payload::Text(text.to_owned()),
            Err(_) => Payload::Base64(BASE64_STANDARD.encode(payload)),
        };
        Self { offset: header.offset, number_of_records: header.number_of_records, payload }
    }
}

impl From<Entry> for TimedEntry {
    fn from(entry: Entry) -> Self {
        let timestamp = entry.header.timestamp;
        Self { entry: ShownEntry::from(&entry), timestamp, event_times: entry.event_times }
    }
}
