//! Reads a [`UnixMs`] from either form that a request may give it in.

use std::fmt;

use jiff::{Timestamp, civil::DateTime};
use serde::{
    Deserialize, Deserializer,
    de::{Error, Unexpected, Visitor},
};

use crate::ids::UnixMs;

/// A format for people, such as JSON, may also give RFC 3339 with an offset.
impl<'de> Deserialize<'de> for UnixMs {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if deserializer.is_human_readable() {
            deserializer.deserialize_any(TimeVisitor)
        } else {
            // A binary format may not record the type of a value.
            u64::deserialize(deserializer).map(Self::new)
        }
    }
}

struct TimeVisitor;

impl Visitor<'_> for TimeVisitor {
    type Value = UnixMs;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("epoch milliseconds, or RFC 3339 such as 2024-03-15T10:00:00Z")
    }

    fn visit_u64<E: Error>(self, ms: u64) -> Result<UnixMs, E> {
        Ok(UnixMs::new(ms))
    }

    fn visit_i64<E: Error>(self, ms: i64) -> Result<UnixMs, E> {
        ms.try_into().map(UnixMs::new).map_err(|_| before_1970())
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<UnixMs, E> {
        // In a query, a number is text too.
        if let Ok(ms) = text.parse() {
            return self.visit_u64(ms);
        }
        if let Ok(negative) = text.parse() {
            return self.visit_i64(negative);
        }
        match with_plus_restored(text).parse::<Timestamp>() {
            Ok(time) if time < Timestamp::UNIX_EPOCH => Err(before_1970()),
            Ok(time) => self.visit_i64(time.as_millisecond()),
            Err(_) if text.parse::<DateTime>().is_ok() => {
                Err(E::custom("the time has no offset: end it like T10:00:00Z or T10:00:00+02:00"))
            }
            Err(_) => Err(E::invalid_value(Unexpected::Str(text), &self)),
        }
    }
}

fn before_1970<E: Error>() -> E {
    E::custom("the time is before 1970")
}

/// A query turns an unescaped `+` into a space. After the time of day, a space can mean nothing else.
fn with_plus_restored(text: &str) -> String {
    match text.rsplit_once(' ') {
        Some((time, offset)) if time.contains(':') && offset.len() == "02:00".len() => {
            format!("{time}+{offset}")
        }
        _ => text.to_owned(),
    }
}
