//! A bucket that loses requests and answers, by design and by a seed.

use std::sync::Mutex;

use fastrand::Rng;
use streambook::{audit::Moment, *};

use crate::{
    bucket::{Fate, Verb},
    support::*,
};

fn on_segment_writes(site: &Site, fate: Fate) {
    site.cloud.on_request(move |verb, name| {
        if verb == Verb::Put && name.ends_with(".archive") { fate } else { Fate::Done }
    });
}

#[test]
fn a_write_that_timed_out_but_landed_is_not_taken_for_a_rivals() {
    let site = Site::new();
    let store = site.open();
    site.write(&store, 4);
    on_segment_writes(&site, Fate::AnswerLost);
    assert_fails(store.offload(&trim_all()), ErrorCode::Io, "timed out");
    assert_eq!(site.segments().len(), 1);

    site.write(&store, 2);
    let mut offloaded = None;
    let requests = site.cloud.requests_of(|| offloaded = Some(store.offload(&keep_all()).unwrap()));
    assert_eq!(offloaded.map(|it| (it.entries, it.through)), Some((2, at(6))));
    let landed = site.segments()[0].file_name().unwrap().to_str().unwrap().to_owned();
    let about_landed =
        requests.iter().filter(|(_, name)| name.ends_with(&landed) && !name.is_empty());
    assert_eq!(
        about_landed.filter(|(verb, _)| *verb == Verb::Get).count(),
        1,
        "it is read and compared"
    );
}

#[test]
fn nothing_counts_as_uploaded_or_is_trimmed_until_it_reads_back() {
    let site = Site::new();
    let store = Store::open_with(&site.dir, site.options()).unwrap();
    store.offload(&trim_all()).unwrap();
    site.write(&store, 4);
    on_segment_writes(&site, Fate::Garbled);
    for _ in 0..2 {
        assert_fails(store.offload(&trim_all()), ErrorCode::Io, "does not read back");
        let status = offload_status(&store);
        assert_eq!((status.through, status.trimmed), (at(0), at(0)));
    }
    site.cloud.come_back();
    assert_eq!(store.offload(&trim_all()).unwrap().trimmed, at(4));
    assert_ok(&store.audit().verify(&[]));
}

/// After any round, failed or not, the bucket alone must give a store with all that it was said to hold.
#[test]
fn whatever_fails_the_bucket_can_be_restored_from() {
    let mut failures = 0;
    for seed in 0..4 {
        let site = Site::new();
        let mut rng = Rng::with_seed(seed);
        let mut store = site.open_with_snapshots(site.options());
        store.offload(&keep_all()).unwrap();
        for round in 0..30 {
            site.write(&store, rng.u64(1..4));
            let faults = Mutex::new(rng.fork());
            site.cloud.on_request(move |verb, name| match faults.lock().unwrap().u32(..80) {
                0 => Fate::Refused,
                1 | 2 => Fate::AnswerLost,
                3..10 if verb == Verb::Put => Fate::Late,
                10..14 if verb == Verb::Put && name.ends_with(".archive") => Fate::Garbled,
                _ => Fate::Done,
            });
            if let Err(error) = store.offload(&if rng.bool() { trim_all() } else { keep_all() }) {
                assert_eq!(error.code(), ErrorCode::Io, "seed {seed}: {error}");
                failures += 1;
            }
            site.cloud.come_back();
            let through = offload_status(&store).through;
            let entries = site.bucket().entries(audit::EntryFilter::default().with_to(through));
            assert_eq!(
                entries.unwrap().map(Result::unwrap).count() as u64,
                through.get(),
                "seed {seed}"
            );
            if round % 10 == 9 {
                let expected = replayed_digests(&store.audit(), through);
                assert_eq!(site.restored_digests(through), expected, "seed {seed}");
                store.close().unwrap();
                store = site.open_with_snapshots(site.options());
            }
        }
        assert_eq!(store.offload(&trim_all()).unwrap().trimmed, store.head().unwrap().index);
        assert_ok(&store.audit().verify(&[]));
        assert_eq!(site.restored_digests(Moment::Head), stored_digests(&store), "seed {seed}");
    }
    assert!(failures > 20, "only {failures} rounds met a fault");
}
