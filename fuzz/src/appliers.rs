//! Feeds arbitrary events, and those that commands produce, to each built-in applier.

use streambook_model::{BuiltIn, Entry, internal::EntryInternals};
use streambook_testkit::{Laws, generate::arbitrary_log, internal::Script};

pub fn check(tape: &[u8]) -> bool {
    let decided = Script::from_tape(tape).log();
    let arbitrary = arbitrary_log(tape);
    for entry in &arbitrary {
        assert_eq!(Entry::decode(entry.index, &entry.encode()).as_ref(), Ok(entry));
    }
    for &projection in BuiltIn::ALL {
        let laws = Laws::new(move || projection);
        laws.check_log(&decided).unwrap();
        laws.check_arbitrary_log(&arbitrary).unwrap();
    }
    !decided.is_empty()
}
