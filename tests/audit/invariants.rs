//! Logs with a sound chain that no correct sequencer would have written.

use std::{fs, sync::Arc};

use streambook::{audit::*, *};
use streambook_model::internal::{CursorInternals, EntryInternals, PositionInternals};

use crate::{fixtures::fixture, support::*};

/// Chains bytes on to the log, as a store would.
fn append(site: &Site, body: &[u8]) {
    let position = site.audit().head().unwrap().followed_by(body);
    let row = [position.hash.as_bytes(), body].concat();
    site.database("log").put(position.index.get().to_be_bytes(), row).unwrap();
    fs::write(site.dir.join("witness"), position.to_string()).unwrap();
}

fn created(name: &str, log_ids: &[u64]) -> Event {
    let log_ids = log_ids.iter().copied().map(LogId::new).collect();
    Event::StreamCreated {
        stream: Arc::new(StreamMetadata::new(NewStream::new(id(name)), log_ids)),
    }
}

#[test]
fn each_broken_invariant_is_named() {
    let original = Site::new();
    let event_of = |index| {
        let mut entries = original.audit().entries(EntryFilter::default().with_from(at(index)));
        entries.as_mut().unwrap().next().unwrap().unwrap().entry.events.remove(0)
    };
    let mut ahead = event_of(10);
    let Event::Checkpointed { checkpoint, .. } = &mut ahead else { panic!("{ahead:?}") };
    let mut position = checkpoint.cursor.position();
    position.index = at(ENTRIES + 1);
    checkpoint.cursor.move_to(position);

    let next = ENTRIES + 1;
    let now = time_of(ENTRIES);
    for (event, time, code, index) in [
        (created("md/btc-1", &[100]), now, FindingCode::TombstonedStreamLives, 7),
        (created("md/new", &[1]), now, FindingCode::LogIdReused, next),
        (created("md/new", &[100, 100]), now, FindingCode::LogIdReused, next),
        (event_of(9), now, FindingCode::FenceReused, next),
        (ahead, now, FindingCode::CheckpointPastHead, next),
        (created("md/new", &[100]), START, FindingCode::TimeReversed, next),
        (
            Event::PurgeRequested { identifier: id("md/none") },
            now,
            FindingCode::ApplierFailed,
            next,
        ),
    ] {
        let site = Site::copy_of(&original.dir);
        append(&site, &Entry::new(at(next), time, vec![event]).encode());
        assert_mismatch(&site.verify(), code, index);
    }
    append(&original, &Entry::new(at(next), now, vec![created("md/new", &[100])]).encode());
    assert_ok(&original.verify());
}

#[test]
fn each_broken_rule_of_keys_is_named() {
    let original = Site::new();
    let lease = open(&original.dir).catalog().kv_acquire("a", "", HOUR).run().unwrap();
    let unknown = lease.fence.next();
    let next = ENTRIES + 2;
    let put = |version, previous_lease| Event::KvPut {
        record: Arc::new(KvRecord::new("a", "", at(version))),
        previous_lease,
    };
    let ended = |fence| Event::KvLeaseEnded { fence, cause: LeaseEnd::Lapsed };
    let deleted = Event::KvDeleted { key: "a".to_owned(), lease: None };
    let entry = |events| Entry::new(at(next), time_of(ENTRIES), events).encode();
    for (events, fault) in [
        (vec![put(next - 1, Some(lease.fence)), ended(lease.fence)], "got the version"),
        (vec![put(next, None), ended(lease.fence)], "under another lease"),
        (vec![deleted, ended(lease.fence)], "under another lease"),
        (vec![ended(lease.fence)], "1 keys outlast"),
        (vec![put(next, Some(lease.fence))], "outlasts the key"),
        (vec![ended(unknown)], "never granted"),
    ] {
        let site = Site::copy_of(&original.dir);
        append(&site, &entry(events));
        let report = site.verify();
        assert_mismatch(&report, FindingCode::KeyInconsistent, next);
        assert!(report.findings[0].message.contains(fault), "{report:?}");
    }
    let site = Site::copy_of(&original.dir);
    append(&site, &entry(vec![Event::KvLeaseGranted { lease, key: None }]));
    assert_mismatch(&site.verify(), FindingCode::FenceReused, next);

    append(&original, &entry(vec![put(next, Some(lease.fence)), ended(lease.fence)]));
    assert_ok(&original.verify());
}

#[test]
fn an_exclusive_name_that_is_shared_or_changed_is_named() {
    let stream = NewStream::new(id("md/btc")).with_exclusive_logical_name(true);
    let stream = Arc::new(StreamMetadata::new(stream, vec![LogId::new(100)]));
    let previous_logical_name = Some("old".to_owned());
    for (event, fault) in [
        (Event::StreamCreated { stream: Arc::clone(&stream) }, "has the exclusive"),
        (Event::StreamPropertiesReplaced { stream, previous_logical_name }, "lost its exclusive"),
    ] {
        let site = Site::new();
        append(&site, &Entry::new(at(ENTRIES + 1), time_of(ENTRIES), vec![event]).encode());
        let finding = &site.verify().findings[0];
        assert_eq!(finding.code, FindingCode::ExclusiveNameViolated);
        assert!(finding.message.contains(fault), "{finding:?}");
    }
}

#[test]
fn an_entry_or_an_event_of_another_format_than_the_log_is_named() {
    let deleted = Event::KvDeleted { key: "a".to_owned(), lease: None };
    let old = || Site::copy_of(&fixture("store"));
    for (site, format, event) in [
        (Site::new(), Format::V1, created("md/new", &[100])),
        (old(), Format::V2, created("md/new", &[100])),
        (old(), Format::V1, deleted),
    ] {
        let mut entry = Entry::new(at(ENTRIES + 1), time_of(ENTRIES), vec![event]);
        entry.set_format(format);
        append(&site, &entry.encode());
        assert_mismatch(&site.verify(), FindingCode::FormatMismatch, ENTRIES + 1);
    }
}

#[test]
fn an_entry_of_a_newer_version_cannot_be_checked_and_is_not_salvaged_away() {
    let site = Site::new();
    append(&site, &[3, 0, 0]);
    let report = site.verify();
    assert_eq!((report.verdict, report.findings[0].index), (Verdict::CouldNotCheck, Some(at(13))));
    assert_eq!(code_of(site.audit().salvage(site.beside("new"))), ErrorCode::NewerFormat);
    assert_eq!(site.audit().export(site.beside("archive"), ..).unwrap().entries, ENTRIES + 1);
}
