//! Feeds arbitrary events, or those that commands produce, to a built-in applier. The first byte
//! chooses the applier or else the codec, and the second the kind of log and the law.

use streambook_model::{
    BuiltIn, Entry, Format,
    internal::{EntryInternals, EventInternals},
};
use streambook_testkit::{Laws, generate::arbitrary_log};

pub fn check(input: &[u8]) {
    let [choice, rest @ ..] = input else { return };
    match BuiltIn::ALL.get(usize::from(*choice) % (BuiltIn::ALL.len() + 1)) {
        Some(&projection) => Laws::new(move || projection).fuzz(rest).unwrap(),
        None => arbitrary_log(rest.get(1..).unwrap_or_default()).into_iter().for_each(round_trip),
    }
}

fn round_trip(mut entry: Entry) {
    for &format in Format::ALL {
        if entry.events.iter().all(|event| event.format() <= format) {
            entry.set_format(format);
            assert_eq!(Entry::decode(entry.index, &entry.encode()).as_ref(), Ok(&entry));
        }
    }
}
