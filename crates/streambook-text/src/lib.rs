//! Decodes and parses the text that users give to Streambook: lines, times, durations and names.
//!
//! The file readers, the server and the command line share this crate. It reads no file format.
//!
//! Internal to Streambook: any release may change anything here. Depend on `streambook` or
//! `streambook-observe`, which are stable.

mod decode;
mod lines;
mod names;
mod quote;
mod time;

pub use self::{
    decode::{IncrementalDecoder, decode_reader, decode_utf8, is_utf16},
    lines::{Line, LineReader},
    names::{FeedMatcher, near_matches, normalize_name},
    quote::{printable, quoted},
    time::{
        argument::{When, parse_duration, parse_time, parse_when},
        written::{DateNotation, WrittenTime, is_date, is_time_of_day, parse_offset},
    },
};
