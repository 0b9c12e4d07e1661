use std::io::Read;

use streambook_text::{decode_reader, decode_utf8};

use super::*;

#[test]
fn a_whole_text_loses_its_byte_order_mark_and_must_be_utf8() {
    assert_eq!(decode_utf8(b""), Some(""));
    assert_eq!(decode_utf8("é".as_bytes()), Some("é"));
    assert_eq!(decode_utf8("\u{feff}é".as_bytes()), Some("é"));
    assert_eq!(decode_utf8(b"caf\xe9"), None);
    assert_eq!(decode_utf8(&utf16("é", u16::to_le_bytes)), None);
}

#[test]
fn a_reader_transcodes_utf16_and_passes_other_bytes_through() {
    for (input, expected) in [
        (utf16("é", u16::to_le_bytes), "é".as_bytes()),
        (utf16("é", u16::to_be_bytes), "é".as_bytes()),
        ("\u{feff}é".into(), "é".as_bytes()),
        (b"\xef\xbb\xbfcaf\xe9".into(), b"caf\xe9"),
        (b"caf\xe9".into(), b"caf\xe9"),
        (b"1".into(), b"1"),
    ] {
        let mut output = Vec::new();
        decode_reader(&input[..]).read_to_end(&mut output).unwrap();
        assert_eq!(output, expected, "{input:?}");
    }
}
