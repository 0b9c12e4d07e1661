//! The testkit as an embedder has it: with `streambook` as the only other dependency, and an applier
//! over the embedder's own property and key.
#![allow(clippy::unwrap_used, reason = "a test's helpers may panic too")]

use std::collections::BTreeMap;

use streambook::{
    Applier, BoxError, Command, Entry, Event, Key, KeyRange, NewStream, Request, RowSource, Rows,
    StreamIdentifier, TenantName,
};
use streambook_testkit::{Law, Laws, LogBuilder, Vocabulary};

const OWNER: &str = "owner";
const ON_CALL: &str = "on-call";

#[derive(Clone, Copy, PartialEq)]
enum Bug {
    /// A stream that changes hands is still listed under its former owner.
    KeepsFormerOwner,
    /// A key that is deleted keeps its row.
    MissesDeletions,
}

/// Lists streams under their owners, and copies who is on call.
struct Owners(Option<Bug>);

fn listed(tenant: &TenantName, owner: &str, stream: &StreamIdentifier) -> Key {
    Key::new(b'o').text(tenant).text(owner).stream(stream)
}

impl Applier for Owners {
    fn name(&self) -> &str {
        "owners"
    }

    fn version(&self) -> u32 {
        1
    }

    fn apply(&self, entry: &Entry, rows: &mut Rows<'_>) -> Result<(), BoxError> {
        let on_call = || Key::new(b'c').text(&entry.tenant);
        for event in &entry.events {
            match event {
                Event::KvPut { record, .. } if record.key == ON_CALL => rows.put(on_call(), &())?,
                Event::KvDeleted { key, .. }
                    if key == ON_CALL && self.0 != Some(Bug::MissesDeletions) =>
                {
                    rows.delete(on_call());
                }
                _ => {}
            }
            let Some(stream) = event.stream() else { continue };
            let id = &stream.identifier;
            let last_owner = Key::new(b's').text(&entry.tenant).stream(id);
            if let Some(former) = rows.get::<String>(&last_owner)?
                && self.0 != Some(Bug::KeepsFormerOwner)
            {
                rows.delete(listed(&entry.tenant, &former, id));
            }
            if let Some(owner) = stream.properties.get(OWNER) {
                rows.put(last_owner, &owner)?;
                rows.put(listed(&entry.tenant, owner, id), &())?;
            }
        }
        Ok(())
    }
}

fn rows_follow_the_log(log: &[Entry], rows: &dyn RowSource) -> Result<(), BoxError> {
    let mut owners = BTreeMap::new();
    let mut is_on_call = BTreeMap::new();
    for entry in log {
        let tenant = entry.tenant.to_string();
        for event in &entry.events {
            if let Some(stream) = event.stream() {
                let name = (tenant.clone(), stream.identifier.clone());
                owners.insert(name, stream.properties.get(OWNER));
            }
            match event {
                Event::KvPut { record, .. } if record.key == ON_CALL => {
                    is_on_call.insert(tenant.clone(), true);
                }
                Event::KvDeleted { key, .. } if key == ON_CALL => {
                    is_on_call.insert(tenant.clone(), false);
                }
                _ => {}
            }
        }
    }
    let keys_under = |table| rows.values::<()>(&KeyRange::under(&Key::new(table)), usize::MAX);
    for (key, ()) in keys_under(b'o')? {
        let mut parts = key.parts();
        let (tenant, owner, stream) = (parts.text()?, parts.text()?, parts.stream()?);
        assert_eq!(owners[&(tenant, stream)], Some(owner.as_str()), "a former owner is listed");
    }
    for (key, ()) in keys_under(b'c')? {
        assert!(is_on_call[&key.parts().text()?], "nobody is on call");
    }
    Ok(())
}

fn laws(bug: Option<Bug>) -> Laws {
    Laws::new(move || Owners(bug)).with_invariant(rows_follow_the_log)
}

fn vocabulary() -> Vocabulary {
    Vocabulary::new().with_property(OWNER, ["growth", "billing"]).with_key(ON_CALL, ["growth"])
}

#[test]
fn a_correct_applier_passes() {
    laws(None).with_vocabulary(vocabulary()).check().unwrap();
}

#[test]
fn a_planted_bug_is_found_and_shrunk_only_with_the_vocabulary() {
    for (bug, cause) in
        [(Bug::KeepsFormerOwner, "a former owner"), (Bug::MissesDeletions, "nobody is on call")]
    {
        laws(Some(bug)).check().unwrap();
        let failure = laws(Some(bug)).with_vocabulary(vocabulary()).check().unwrap_err();
        let events: usize = failure.log.iter().map(|entry| entry.events.len()).sum();
        assert_eq!((failure.law, events), (Law::Invariant, 2), "{failure}");
        assert!(failure.to_string().contains(cause), "{failure}");
    }
}

#[test]
fn a_log_written_by_hand_keeps_the_bug_as_a_test() {
    let id = StreamIdentifier::new("web", "clicks");
    let stream = NewStream::new(&id).with_properties([(OWNER, "growth")]);
    let properties = [(OWNER, "billing")].into();
    let hand_over = Command::ReplaceStreamProperties { id, properties, source_revision: 1 };
    let mut log = LogBuilder::new();
    log.command(Command::CreateStream(Box::new(stream))).unwrap();
    log.request(Request::new(TenantName::default(), [hand_over])).unwrap();

    laws(None).check_log(log.entries()).unwrap();
    laws(Some(Bug::KeepsFormerOwner)).check_log(log.entries()).unwrap_err();
}
