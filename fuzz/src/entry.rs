//! Decodes the input as the stored form of an entry.

use streambook_model::{
    BuiltIn, Entry, ErrorCode, LogIndex,
    internal::{EntryHeader, EntryInternals},
    secrets,
};
use streambook_testkit::Laws;

pub fn check(body: &[u8]) -> bool {
    // An index below 251 is one byte. Up to 250 log ids in runs, format 2 puts one byte before it.
    let index_at = if body.first() == Some(&1) { 1 } else { 2 };
    let index = LogIndex::new(body.get(index_at).copied().unwrap_or(0).max(1).into());
    let header = EntryHeader::decode(index, body);
    let entry = match Entry::decode(index, body) {
        Ok(entry) => entry,
        Err(error) => {
            assert!(matches!(error.code(), ErrorCode::Damaged | ErrorCode::NewerFormat), "{error}");
            return false;
        }
    };
    let header = header.unwrap();
    assert_eq!((header.committed_at, &header.tenant), (entry.committed_at, &entry.tenant));
    assert_eq!(Entry::decode(index, &entry.encode()).as_ref(), Ok(&entry));
    secrets::redact_json(&mut serde_json::to_value(&entry).unwrap());
    for &projection in BuiltIn::ALL {
        Laws::new(move || projection).check_arbitrary_log(std::slice::from_ref(&entry)).unwrap();
    }
    true
}
