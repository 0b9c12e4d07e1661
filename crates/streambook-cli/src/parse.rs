//! Reading values from flags and from JSON, with errors that never repeat a secret.

use std::{fs::File, io::Read, path::Path};

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use streambook::{
    Clock, Error, Properties, Result, SystemClock, UnixMs, limits,
    secrets::{REDACTED, is_secret},
};
use streambook_observe::parse_time;

use crate::failure::Failure;

const MESSAGE_CHARS_MAX: usize = 1000;

/// RFC 3339, epoch milliseconds or `now`.
pub fn time(text: &str) -> Result<UnixMs> {
    parse_time(text, SystemClock.now())
}

/// One of an enum's values, in any case. The error lists them all.
pub fn word<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    let word = Value::from(text.to_ascii_lowercase().replace('-', "_"));
    serde_json::from_value(word).map_err(|error| error.to_string())
}

/// The `KEY=VALUE` words of `flag`. They are split here, since clap would repeat a bad one.
pub fn properties(flag: &str, words: &[String]) -> Result<Properties, Failure> {
    words.iter().map(|word| pair(flag, word)).collect()
}

pub fn pair<'a>(flag: &str, word: &'a str) -> Result<(&'a str, &'a str), Failure> {
    let pair = word.split_once('=').filter(|(key, _)| !key.is_empty());
    pair.ok_or_else(|| Failure::usage(format!("{flag} takes KEY=VALUE")))
}

/// The bytes of a file, or of standard input for `-`.
pub fn file(path: &Path, bytes_max: usize) -> Result<Vec<u8>, Failure> {
    let (mut bytes, name) = (Vec::new(), path.display());
    let mut read = |from: &mut dyn Read| from.take(bytes_max as u64 + 1).read_to_end(&mut bytes);
    let outcome = match path.to_str() {
        Some("-") => read(&mut std::io::stdin()),
        _ => File::open(path).and_then(|mut file| read(&mut file)),
    };
    outcome.map_err(|cause| Failure::usage(format!("{name}: cannot be read: {cause}")))?;
    limits::check(&format!("bytes in {name}"), bytes.len(), bytes_max).map_err(Failure::input)?;
    Ok(bytes)
}

/// Parses JSON. The error names the field, which is `field` or lies within it.
pub fn json<'a, T: Deserialize<'a>>(field: &str, text: &'a str) -> Result<T> {
    serde_json::from_str(text).map_err(|error| {
        // Keeping track of the path is slow, so it is done only on a second pass.
        let reader = &mut serde_json::Deserializer::from_str(text);
        let within = serde_path_to_error::deserialize::<_, T>(reader).err();
        let within = within.map(|it| it.path().to_string()).filter(|it| it != ".");
        let path = within.map_or(field.to_owned(), |within| format!("{field}.{within}"));
        let (message, at) = (error.to_string(), position(&error));
        let cause = if error.is_data() { message.trim_end_matches(&at) } else { &message };
        Error::invalid(format!("{}: {}", shown(&path), shown(&without_value(&path, cause))))
    })
}

fn position(error: &serde_json::Error) -> String {
    format!(" at line {} column {}", error.line(), error.column())
}

/// Drops a misplaced value from serde's message, unless it is a number that is no secret.
fn without_value(path: &str, cause: &str) -> String {
    let misplaced = ["invalid type: ", "invalid value: "].map(|start| cause.strip_prefix(start));
    let Some((found, expected)) =
        misplaced.into_iter().flatten().find_map(|it| it.rsplit_once(", expected "))
    else {
        return cause.to_owned();
    };
    let expected = match expected {
        "u32" => "a whole number from 0 to 4294967295",
        "u64" => "a whole number of 0 or more",
        "i32" | "i64" => "a whole number that fits",
        other if other.starts_with("struct ") || other == "a map" => "an object",
        other => other,
    };
    let found = match found.split_once(['`', '"']) {
        Some((kind, _)) if kind == "string " || is_secret(path, found) => kind.trim_end(),
        _ => found,
    };
    format!("expected {expected}, found {found}")
}

/// A piece of input, shortened, and without any part that is a URL or setting with a password.
pub fn shown(text: &str) -> String {
    let start: String = text.chars().take(MESSAGE_CHARS_MAX).collect();
    let parts = start.split('`').map(|part| if is_secret("", part) { REDACTED } else { part });
    parts.collect::<Vec<_>>().join("`")
}
