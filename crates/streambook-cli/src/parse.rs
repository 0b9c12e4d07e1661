//! Parses values from flags, with errors that never repeat a secret.

use std::{fs::File, io::Read, path::Path, time::Duration};

use serde::de::DeserializeOwned;
use serde_json::Value;
use streambook::{
    Clock, Error, LogIndex, Properties, Result, SystemClock, UnixMs, audit::Moment,
    internal::check_limit, limits::WAIT_MAX,
};
use streambook_text::{decode_reader, parse_duration, parse_time};

use crate::failure::Failure;

/// Parses RFC 3339, epoch milliseconds or `now`.
pub fn time(text: &str) -> Result<UnixMs> {
    parse_time(text, SystemClock.now())
}

/// Parses an interval or a timeout.
pub fn period(text: &str) -> Result<Duration> {
    let period = parse_duration(text)?;
    if !(Duration::from_millis(1)..=WAIT_MAX).contains(&period) {
        return Err(Error::invalid("it must be between 1ms and a day"));
    }
    Ok(period)
}

/// Splits a moment into the two parameters that operations take.
pub fn index_or_time(moment: Option<Moment>) -> (Option<LogIndex>, Option<UnixMs>) {
    match moment {
        Some(Moment::Index(index)) => (Some(index), None),
        Some(Moment::Time(time)) => (None, Some(time)),
        _ => (None, None),
    }
}

/// Parses one of an enum's values, in any case. The error lists them all.
pub fn word<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    let word = Value::from(text.to_ascii_lowercase().replace('-', "_"));
    serde_json::from_value(word).map_err(|error| error.to_string())
}

/// Parses the `KEY=VALUE` words of `flag`. Clap does not do this, since it would print a bad one.
pub fn properties(flag: &str, words: &[String]) -> Result<Properties, Failure> {
    words.iter().map(|word| pair(flag, word)).collect()
}

pub fn pair<'a>(flag: &str, word: &'a str) -> Result<(&'a str, &'a str), Failure> {
    let pair = word.split_once('=').filter(|(key, _)| !key.is_empty());
    pair.ok_or_else(|| Failure::usage(format!("{flag} takes KEY=VALUE")))
}

/// Reads a file, or standard input for `-`.
pub fn file(path: &Path, bytes_max: usize) -> Result<Vec<u8>, Failure> {
    let mut bytes = Vec::new();
    let name = path.display();
    let mut read = |from: &mut dyn Read| from.take(bytes_max as u64 + 1).read_to_end(&mut bytes);
    let outcome = match path.to_str() {
        Some("-") => read(&mut std::io::stdin()),
        _ => File::open(path).and_then(|mut file| read(&mut file)),
    };
    outcome.map_err(|cause| Failure::usage(format!("{name}: cannot be read: {cause}")))?;
    check_limit(&format!("bytes in {name}"), bytes.len(), bytes_max).map_err(Failure::input)?;
    Ok(bytes)
}

/// Reads a [`file()`] of UTF-8, or of UTF-16 with a byte order mark.
pub fn text_file(path: &Path, bytes_max: usize) -> Result<String, Failure> {
    let mut text = String::new();
    let decoded = decode_reader(&file(path, bytes_max)?[..]).read_to_string(&mut text);
    decoded.map_err(|_| Failure::usage(format!("{}: it is not UTF-8 text", path.display())))?;
    Ok(text)
}
