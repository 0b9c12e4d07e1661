//! The calls that a member forwards to its leader are part of the cluster protocol.

#[path = "../../../../tests/support/variants.rs"]
mod variants;

use streambook_data::{
    Bytes, Change, Changed, Condition, Entry, Epoch, LogKey, LogState, NewEntry, Offset,
    ReadRequest, Trim,
    message::{Answer, ChangeCount, Changes, Query, Request, SentEntry, SentError},
};
use streambook_model::{Error, LogId, StoreId, UnixMs};

use self::variants::{assert_same_protocol, lines_of};

const LOG: LogId = LogId::new(9);
const COUNT: ChangeCount = ChangeCount { term: 2, count: 3 };

fn new_entry() -> NewEntry {
    NewEntry::new(1, "abc").with_event_times([UnixMs::new(4)])
}

fn entry() -> Entry {
    let (key, mut state) = (LogKey::new(StoreId::default(), LOG), LogState::default());
    let mut append = || state.append_if(key, new_entry(), Condition::default(), UnixMs::new(5));
    append().and_then(|_| append()).unwrap()
}

fn changes() -> Vec<Change> {
    let condition =
        Condition::default().with_expected_offset(Offset::new(6)).with_epoch(Epoch::new(7));
    let [old, new] = ["old", "new"].map(Bytes::from);
    vec![
        Change::Provision("label".to_owned()),
        Change::Append(new_entry(), condition, UnixMs::new(5)),
        Change::Trim(Trim::soft(Offset::new(8))),
        Change::Fence,
        Change::Delete,
        Change::SaveCursor("c".to_owned(), Some(new.clone())),
        Change::ReplaceCursor { name: "c".to_owned(), expected: Some(old), bytes: new },
    ]
}

#[test]
fn messages_keep_their_bytes() {
    let requests = [
        Request::Write(vec![(LOG, Change::Fence)]),
        Request::Read(LOG, Query::State),
        Request::Listen(Some(COUNT)),
    ];
    let changed = [
        Changed::Appended(entry().header),
        Changed::Trimmed(Offset::new(8)),
        Changed::Replaced(true),
        Changed::Emptied,
        Changed::Done,
    ];
    let mut read = ReadRequest::new(Offset::new(2));
    (read.end, read.max_entries, read.max_records, read.max_bytes) = (Offset::new(3), 4, 5, 6);
    let queries =
        [Query::State, Query::Read(read), Query::LoadCursor("c".to_owned()), Query::ListCursors];
    let answers = [
        Answer::State(vec![1, 2]),
        Answer::Entries(vec![SentEntry(entry())]),
        Answer::Cursor(Some("new".into())),
        Answer::Names(vec!["c".to_owned()]),
    ];
    let outcomes = [
        Ok(Changes { through: COUNT, logs: Some([LOG].into()) }),
        Err(SentError(Error::LogFenced(LOG))),
    ];
    let actual = [
        lines_of("Request", &requests),
        lines_of("Change", &changes()),
        lines_of("Changed", &changed),
        lines_of("Query", &queries),
        lines_of("Answer", &answers),
        lines_of("Result", &outcomes),
    ];
    assert_same_protocol(&actual.concat(), include_str!("protocol-2.txt"));
}

/// Postcard does not record the type of a value, so a time cannot also be text there.
#[test]
fn a_time_travels_as_a_plain_number() {
    let bytes = postcard::to_allocvec(&300_u64).unwrap();
    assert_eq!(postcard::to_allocvec(&UnixMs::new(300)).unwrap(), bytes);
    assert_eq!(postcard::from_bytes(&bytes), Ok(UnixMs::new(300)));
}
