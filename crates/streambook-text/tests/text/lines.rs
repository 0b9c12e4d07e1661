use std::io::{self, Cursor, Read};

use streambook_model::ErrorCode;
use streambook_text::LineReader;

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
struct BlockedPipe;

impl Read for BlockedPipe {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        Err(io::Error::other("read past the line"))
    }
}

#[test]
fn a_line_is_returned_without_reading_past_it() {
    for bytes in
        [b"1\n".to_vec(), b"1\r".to_vec(), "\u{feff}1\n".into(), utf16("1\r\n", u16::to_le_bytes)]
    {
        let mut reader = LineReader::new(Cursor::new(bytes).chain(BlockedPipe));
        assert_eq!(reader.next_line().unwrap().unwrap().text, Ok("1"));
        assert!(!reader.has_line_ready());
    }
    let mut reader = LineReader::new(Cursor::new("1\n\n2\n3").chain(BlockedPipe));
    reader.next_line().unwrap();
    assert!(reader.has_line_ready());
    reader.next_line().unwrap();
    assert!(!reader.has_line_ready());
}

#[test]
fn concatenated_files_may_each_have_a_byte_order_mark() {
    let lines = all(LineReader::new(Cursor::new("\u{feff}a\n\u{feff}b\n")));
    assert_eq!(lines, [(1, Ok("a".into())), (2, Ok("b".into()))]);
}

/// Yields one byte for each read, so that every character is split between reads.
struct OneByteAtATime(Cursor<Vec<u8>>);

impl Read for OneByteAtATime {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(&mut buffer[..1])
    }
}

#[test]
fn the_size_of_the_reads_changes_nothing() {
    let ok = |text: &str| Ok(text.to_owned());
    let bad = || Err(ErrorCode::InvalidArgument);
    let long = "€".repeat(100_000);
    for (bytes, expected) in [
        ("\u{feff}😀\r\n\u{fffd}".into(), [ok("😀"), ok("\u{fffd}")]),
        (utf16("😀\r\nb", u16::to_le_bytes), [ok("😀"), ok("b")]),
        (utf16(&format!("{long}\nb"), u16::to_be_bytes), [ok(&long), ok("b")]),
        (b"\xef\xbb\nb".into(), [bad(), ok("b")]),
        (b"\xff\nb".into(), [bad(), ok("b")]),
        (b"a\n\xf0\x9f".into(), [ok("a"), bad()]),
        (b"\xff\xfe\x00\xd8\n\0b\0".into(), [bad(), ok("b")]),
    ] {
        let expected: Vec<_> = (1..).zip(expected).collect();
        assert_eq!(all(LineReader::new(Cursor::new(bytes.clone()))), expected);
        assert_eq!(all(LineReader::new(OneByteAtATime(Cursor::new(bytes)))), expected);
    }
}
