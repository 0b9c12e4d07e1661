//! Reads a declaration, an observation or an entry that is spelled out as the fields of one line.
//!
//! Such lines often come from a spreadsheet, so they take more forms than a request does: 0 and 1
//! for booleans, and RFC 3339 or `now` for times.

use serde_json::Value;
use streambook::{Declaration, FeedKey, Observation, Result, UnixMs, data::NewEntry};
use streambook_text::When;

use super::fields::Fields;
use crate::{json, operations::partitions::Payload};

fn feed_key(fields: &mut Fields<'_>) -> Result<FeedKey> {
    Ok(FeedKey {
        exchange: fields.required("exchange")?,
        market_type: fields.required("market_type")?,
        symbol: fields.required("symbol")?,
        datatype: fields.required("datatype")?,
    })
}

pub fn declaration(fields: &mut Fields<'_>) -> Result<Declaration> {
    let mut row = Declaration::new(feed_key(fields)?);
    row.kind = fields.or_default("kind")?;
    row.expected_cadence_ms = fields.or_default("expected_cadence_ms")?;
    row.is_active = fields.flag("is_active")?.unwrap_or(row.is_active);
    row.deleted = fields.flag("deleted")?.unwrap_or(row.deleted);
    // As in a file of declarations, an empty cell means no binding, or no calendar.
    let binding = fields.optional::<String>("binding_id")?.filter(|it| !it.is_empty());
    row.binding_id = binding.map(|it| it.parse()).transpose()?;
    let calendar = fields.optional::<String>("calendar")?.filter(|it| !it.is_empty());
    row.calendar = calendar.map(|it| it.parse()).transpose()?;
    row.updated_at = fields.time("updated_at")?.and_then(When::fixed);
    row.stale_after_ms = fields.optional("stale_after_ms")?.unwrap_or(row.stale_after_ms);
    row.stream = match fields.optional("stream")? {
        Some(Value::String(name)) => Some(name.parse()?),
        Some(id) => Some(json::parse("stream", &id.to_string())?),
        None => None,
    };
    Ok(row)
}

/// Also returns whether the first and the last event are to get the time of the commit.
pub fn observation(fields: &mut Fields<'_>) -> Result<(Observation, [bool; 2])> {
    let mut row = Observation::new(feed_key(fields)?);
    let first = fields.time("first_seen_ms")?;
    let last = fields.time("last_seen_ms")?;
    row.measured_cadence_ms = fields.or_default("measured_cadence_ms")?;
    row.observed_at = fields.time("observed_at")?.and_then(When::fixed);
    row.row_count = fields.required("row_count")?;
    let last = last.unwrap_or_else(|| match row.row_count {
        0 => first.unwrap_or(When::At(UnixMs::default())),
        _ => row.observed_at.map_or(When::Now, When::At),
    });
    let first = first.unwrap_or(last);
    row.first_seen_ms = first.fixed().unwrap_or_default();
    row.last_seen_ms = last.fixed().unwrap_or_default();
    Ok((row, [first == When::Now, last == When::Now]))
}

pub fn entry(fields: &mut Fields<'_>) -> Result<NewEntry> {
    let payload_base64 = fields.optional("payload_base64")?;
    let payload = match payload_base64 {
        Some(_) => fields.optional("payload")?,
        None => Some(fields.required("payload")?),
    };
    let payload = Payload { payload, payload_base64 }.into_bytes()?;
    let entry = NewEntry::new(fields.optional("records")?.unwrap_or(1), payload);
    Ok(entry.with_event_times(fields.or_default::<Vec<UnixMs>>("event_times")?))
}
