//! Turns a user's bytes into text. Byte order marks and encodings are left to `encoding_rs`.

use std::{
    borrow::Cow,
    io::{self, BufRead, BufReader, Read},
};

use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;

/// Returns `bytes` as text without a leading byte order mark, or `None` if they are not UTF-8.
pub fn decode_utf8(bytes: &[u8]) -> Option<&str> {
    // The library borrows valid input, and allocates only to replace malformed bytes.
    match UTF_8.decode_with_bom_removal(bytes) {
        (Cow::Borrowed(text), _) => Some(text),
        (Cow::Owned(_), _) => None,
    }
}

/// Returns whether text that starts with these bytes has the byte order mark of UTF-16.
pub fn is_utf16(start: &[u8]) -> bool {
    Encoding::for_bom(start).is_some_and(|(encoding, _)| encoding != UTF_8)
}

/// Reads UTF-8, or UTF-16 with a byte order mark, as UTF-8 without the mark.
///
/// UTF-8 passes through without a copy or a check, so a parser pays only for the values that it
/// uses, and can report a malformed one with its line. The first read waits for three bytes.
pub fn decode_reader<R: Read>(input: R) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input)
}

/// The byte that [`IncrementalDecoder`] yields for a malformed sequence. UTF-8 never contains it.
pub(crate) const MALFORMED: u8 = 0xff;

/// Reads the same encodings as [`decode_reader`], but yields each character as soon as it arrives.
///
/// A client that sends one short line and waits for the answer needs this. The buffer that is read
/// into must have room for at least five bytes.
#[derive(Debug)]
pub struct IncrementalDecoder<R> {
    input: BufReader<R>,
    decoder: Decoder,
    is_finished: bool,
}

impl<R: Read> IncrementalDecoder<R> {
    /// Starts at the beginning of `input`, where a byte order mark may be.
    pub fn new(input: BufReader<R>) -> Self {
        Self { input, decoder: UTF_8.new_decoder(), is_finished: false }
    }
}

impl<R: Read> Read for IncrementalDecoder<R> {
    fn read(&mut self, output: &mut [u8]) -> io::Result<usize> {
        // The last byte is kept free for `MALFORMED`.
        let room = output.len() - 1;
        while !self.is_finished {
            let input = self.input.fill_buf()?;
            let is_last = input.is_empty();
            let (result, read, written) = self.decoder.decode_to_utf8_without_replacement(
                input,
                &mut output[..room],
                is_last,
            );
            self.input.consume(read);
            if let DecoderResult::Malformed(..) = result {
                output[written] = MALFORMED;
                return Ok(written + 1);
            }
            self.is_finished = is_last;
            if written > 0 {
                return Ok(written);
            }
        }
        Ok(0)
    }
}
