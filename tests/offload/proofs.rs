//! Signed heads beside offloaded history, and proofs of entries that only the bucket has.

use std::{fs, time::Duration};

use streambook::{audit::FindingCode, proof::*, *};

use crate::{support::*, wait::wait_until};

fn signer(site: &Site) -> Signer {
    Signer::new(SigningKey::generate("example.com/catalog").unwrap(), site.beside("signer"))
}

fn size_in_bucket(site: &Site) -> Option<u64> {
    Some(site.bucket().signed_head().ok()??.unverified().size.get())
}

#[test]
fn trimmed_entries_are_proven_from_the_store_from_the_bucket_and_after_a_restore() {
    let site = Site::trimmed(&[10, 20]);
    let (store, signer) = (site.open(), signer(&site));
    let head = signer.sign(&store.audit()).unwrap();
    store.keep_signed_head(&head).unwrap();
    store.offload(&trim_all()).unwrap();
    assert_eq!(site.bucket().signed_head(), Ok(Some(head.clone())));

    let proof = store.audit().prove_entry(at(7), &head).unwrap();
    assert_eq!(proof.verify(signer.verifier_key()).unwrap().entry.index, at(7));
    assert_eq!(site.bucket().prove_entry(at(7), &head).as_ref(), Ok(&proof));
    site.bucket().restore(site.beside("restored")).unwrap();
    let restored = site.open_beside("restored");
    assert_eq!(restored.audit().prove_entry(at(7), &head), Ok(proof));
    for audit in [store.audit(), site.bucket(), restored.audit()] {
        assert_ok(&audit.with_signed_head(head.clone(), signer.verifier_key().clone()).verify(&[]));
    }
}

#[test]
fn signing_and_consistency_proofs_go_on_while_the_bucket_is_away() {
    let site = Site::trimmed(&[10]);
    let signer = signer(&site);
    let old = signer.sign(&site.open().audit()).unwrap();
    site.cloud.go_away();
    let store = site.open();
    site.write(&store, 5);
    let new = signer.sign(&store.audit()).unwrap();
    store.audit().prove_consistency(old.unverified(), &new).unwrap();
    assert_eq!(store.audit().prove_entry(at(3), &new).unwrap_err().code(), ErrorCode::Io);
}

#[test]
fn a_monitor_follows_the_bucket_of_a_store_that_signs() {
    let site = Site::new();
    let signer = signer(&site);
    let monitor = Monitor::new(signer.verifier_key().clone(), site.beside("monitor"));
    let options = site.options().with_offload(keep_all()).with_signer(signer);
    let often = options.clone().with_sign_interval(Duration::from_millis(5));
    let store = Store::open_with(&site.dir, often).unwrap();
    for size in [10, 20] {
        site.write(&store, 10);
        wait_until("the head is uploaded", || size_in_bucket(&site) == Some(size));
        assert_eq!(monitor.check(&site.bucket()).unwrap().alarm, None);
    }
    store.close().unwrap();
    site.write(&Store::open_with(&site.dir, options.clone()).unwrap(), 5);
    assert_eq!(size_in_bucket(&site), Some(25), "the last head was not uploaded at the close");
    assert_eq!(monitor.check(&site.bucket()).unwrap().alarm, None);

    site.clock.advance(Duration::from_secs(1));
    site.bucket().restore_to(site.beside("restored"), at(22)).unwrap();
    Store::open_with(site.beside("restored"), options).unwrap().close().unwrap();
    assert_eq!(monitor.check(&site.bucket()).unwrap().alarm.unwrap().kind, AlarmKind::Fork);
}

#[test]
fn a_bucket_that_has_lost_its_end_and_its_witness_contradicts_its_head() {
    let site = Site::new();
    let store = Store::open_with(&site.dir, site.options().with_signer(signer(&site))).unwrap();
    for _ in 0..2 {
        site.write(&store, 10);
        store.audit().signed_head().unwrap();
        store.offload(&keep_all()).unwrap();
    }
    store.close().unwrap();
    let last = site.segments().pop().unwrap();
    fs::remove_file(&last).unwrap();
    fs::remove_file(last.parent().unwrap().with_file_name("witness.json")).unwrap();
    let message = assert_mismatch(&site.bucket().verify(&[]), FindingCode::SignedHeadMismatch);
    assert!(message.contains("saw it reach 20"), "{message}");
}
