//! Parses the input as a cursor, a page token, an anchor and a stream's name.

use std::{
    fmt::{Debug, Display},
    str::FromStr,
};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use streambook_model::{
    Command, Cursor, Error, ErrorCode, NewStream, PageToken, Position, StreamIdentifier,
    TenantName, internal::PageRequest,
};
use streambook_testkit::{LogBuilder, internal::LogBuilderInternals};

/// The input is tried as it is, and as the content of a token whose checksum is right.
pub fn check(bytes: &[u8]) -> bool {
    let checksum = blake3::hash(bytes);
    let sealed = URL_SAFE_NO_PAD.encode([bytes, &checksum.as_bytes()[..6]].concat());
    let mut is_token = false;
    for text in [&*String::from_utf8_lossy(bytes), &sealed] {
        parse::<Position>(text);
        parse::<StreamIdentifier>(text);
        is_token |= parse::<Cursor>(text).is_some();
        if let Some(token) = parse(text) {
            list_from(token);
            is_token = true;
        }
    }
    is_token
}

fn parse<T: FromStr<Err = Error> + Display + Debug + PartialEq>(text: &str) -> Option<T> {
    let value = text.parse::<T>().inspect_err(|it| assert!(it.code().is_refusal(), "{it}")).ok()?;
    assert_eq!(value.to_string().parse::<T>().as_ref(), Ok(&value));
    Some(value)
}

/// No token makes a listing show what lies outside it.
fn list_from(token: PageToken) {
    let mut log = LogBuilder::new();
    let tenant = TenantName::default();
    for namespace in ["a", "a/b", "ab"] {
        let stream = NewStream::new(StreamIdentifier::new(namespace, "s"));
        log.command(Command::CreateStream(Box::new(stream))).unwrap();
    }
    match log.state().view(&tenant).streams("a", &PageRequest::first(9).with_token(Some(token))) {
        Ok(page) => assert!(page.items.iter().all(|id| id.namespace == "a"), "{page:?}"),
        Err(refusal) => assert_eq!(refusal.code(), ErrorCode::InvalidArgument),
    }
}
