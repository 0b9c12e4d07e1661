//! Tests of decoding, the line reader and the parsers of arguments.
#![expect(clippy::unwrap_used, reason = "the helpers of tests may panic too")]

mod arguments;
mod decode;
mod lines;

use streambook_model::Result;

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(outcome: Result<T>, parts: &[&str]) {
    let message = outcome.unwrap_err().to_string();
    assert!(parts.iter().all(|part| message.contains(part)), "{message:?} lacks one of {parts:?}");
}

fn utf16(text: &str, to_bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(to_bytes).collect()
}
