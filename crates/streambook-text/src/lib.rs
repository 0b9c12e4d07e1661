//! Decodes and parses the text that users give to Streambook: lines, times, durations, names and the
//! documents of catalogs.
//!
//! The file readers, the server and the command line share this crate.
//!
//! Internal to Streambook: any release may change anything here. Depend on `streambook` or
//! `streambook-observe`, which are stable.

mod decode;
mod document;
mod lines;
mod names;
mod quote;
mod time;

pub use streambook_model::internal::printable;

pub use self::{
    decode::{IncrementalDecoder, decode_reader, decode_utf8, is_utf16},
    document::{
        Setting, SettingValue, document_to_toml, parse_document, parse_settings, with_lines,
    },
    lines::{Line, LineReader},
    names::{FeedMatcher, near_matches, nearest_name, normalize_name},
    quote::quoted,
    time::{
        argument::{When, parse_duration, parse_time, parse_when},
        written::{DateNotation, WrittenTime, is_date, is_time_of_day, parse_offset},
    },
};
