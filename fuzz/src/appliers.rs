//! Feeds arbitrary events, or those that commands produce, to a built-in applier. The first byte
//! chooses the applier, and the second the kind of log and the law.

use streambook_model::{BuiltIn, Entry, internal::EntryInternals};
use streambook_testkit::{Laws, generate::arbitrary_log};

pub fn check(input: &[u8]) -> bool {
    let Some((&choice, rest)) = input.split_first() else { return false };
    match BuiltIn::ALL.get(usize::from(choice) % (BuiltIn::ALL.len() + 1)) {
        Some(&projection) => Laws::new(move || projection).fuzz(rest).unwrap(),
        None => {
            for entry in arbitrary_log(rest) {
                assert_eq!(Entry::decode(entry.index, &entry.encode()), Ok(entry));
            }
        }
    }
    rest.len() > 1
}
