use std::io::{self, Cursor, Read};

use streambook_model::ErrorCode;
use streambook_observe::internal::LineReader;

use super::*;

fn all(mut reader: LineReader) -> Vec<(u64, Result<String, ErrorCode>)> {
    let mut lines = Vec::new();
    while let Some(line) = reader.next_line().unwrap() {
        lines.push((line.number, line.text.map(str::to_owned).map_err(|error| error.code())));
    }
    lines
}

#[test]
fn encodings_and_line_ends_change_nothing() {
    let text = "é\r\n\n  \r\nb\rc";
    for bytes in [
        text.into(),
        format!("\u{feff}{text}").into(),
        utf16(text, u16::to_le_bytes),
        utf16(text, u16::to_be_bytes),
    ] {
        let lines = all(LineReader::new(Cursor::new(bytes)));
        assert_eq!(lines, [(1, Ok("é".into())), (4, Ok("b".into())), (5, Ok("c".into()))]);
    }
}

#[test]
fn a_bad_line_does_not_stop_the_rest() {
    let bytes = [&b"1234\n12345\n\xc3\n"[..], &[b'x'; 600_000], b"\r\nok\n123456"].concat();
    let long = || Err(ErrorCode::LimitExceeded);
    assert_eq!(
        all(LineReader::new(Cursor::new(bytes)).with_line_bytes_max(4)),
        [
            (1, Ok("1234".into())),
            (2, long()),
            (3, Err(ErrorCode::InvalidArgument)),
            (4, long()),
            (5, Ok("ok".into())),
            (6, long())
        ]
    );
}

#[test]
fn an_endless_line_is_reported_without_waiting_for_its_end() {
    let mut reader = LineReader::new(io::repeat(b'x'));
    assert_refused(reader.next_line().unwrap().unwrap().text, &["line 1", "limit"]);
}

/// Stands for a pipe whose writer waits for an answer: a read from it would block for ever.
struct Silent;

impl Read for Silent {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        Err(io::Error::other("read past the line"))
    }
}

#[test]
fn a_line_is_returned_without_reading_past_it() {
    for bytes in
        [b"1\n".to_vec(), b"1\r".to_vec(), "\u{feff}1\n".into(), utf16("1\r\n", u16::to_le_bytes)]
    {
        let mut reader = LineReader::new(Cursor::new(bytes).chain(Silent));
        assert_eq!(reader.next_line().unwrap().unwrap().text, Ok("1"));
        assert!(!reader.has_line_ready());
    }
    let mut reader = LineReader::new(Cursor::new("1\n\n2\n3").chain(Silent));
    reader.next_line().unwrap();
    assert!(reader.has_line_ready());
    reader.next_line().unwrap();
    assert!(!reader.has_line_ready());
}
