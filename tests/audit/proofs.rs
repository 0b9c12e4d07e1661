//! The Merkle tree of a real store: its proofs, its files, and what `verify` says of them.

use std::fs;

use streambook::{audit::*, proof::*, *};

use crate::{fixtures::fixture, support::*};

/// Returns a store whose tree has hashes in two of its files, with a head at each of `sizes`.
fn signed_at(sizes: &[u64]) -> (Site, Signer, Vec<SignedHead>) {
    let site = Site::empty();
    let (store, signer) = (open(&site.dir), site.signer("signer"));
    let heads = sizes.iter().map(|&size| {
        grow(&store, size);
        signer.sign(&store.audit()).unwrap()
    });
    let heads = heads.collect();
    (site, signer, heads)
}

#[track_caller]
fn assert_proves(audit: &Audit, index: u64, head: &SignedHead, signer: &Signer) {
    let text = audit.prove_entry(at(index), head).unwrap().to_string();
    let proven = text.parse::<EntryProof>().unwrap().verify(signer.verifier_key()).unwrap();
    let logged = audit.entries(EntryFilter::default().with_from(at(index))).unwrap().next();
    let logged = logged.unwrap().unwrap();
    assert_eq!((proven.entry, proven.hash), (logged.entry, logged.hash));
}

#[test]
fn every_head_has_its_entries_and_extends_the_earlier_ones() {
    let (site, signer, heads) = signed_at(&[0, 1, 5, 255, 256, 257, 512, 700]);
    let (store, key) = (open(&site.dir), signer.verifier_key());
    for (position, head) in heads.iter().enumerate() {
        let size = head.verify(key).unwrap().size.get();
        for index in (1..=size).filter(|it| it % 128 < 2 || size - it < 2) {
            assert_proves(&store.audit(), index, head, &signer);
        }
        for index in [0, size + 1] {
            assert_eq!(
                code_of(store.audit().prove_entry(at(index), head)),
                ErrorCode::InvalidArgument
            );
        }
        for old in &heads[..=position] {
            let proof = store.audit().prove_consistency(old.unverified(), head).unwrap();
            assert_eq!(proof.verify(old, key), Ok(head.unverified()));
        }
        assert_ok(&store.audit().with_signed_head(head.clone(), key.clone()).verify(&[]));
    }
    let backwards = store.audit().prove_consistency(heads[3].unverified(), &heads[2]);
    assert_eq!(code_of(backwards), ErrorCode::ProofFailed);
}

#[test]
fn a_proof_names_no_other_entry() {
    let site = Site::new();
    let signer = site.signer("signer");
    let head = signer.sign(&site.audit()).unwrap();
    let proof = site.audit().prove_entry(at(7), &head).unwrap();
    let body = String::from_utf8_lossy(internal::EntryProofInternals::body(&proof)).into_owned();
    assert!(body.contains("btc-1") && !body.contains("eth") && !body.contains(PASSWORD));
    assert_eq!(proof.path().len(), 4);
}

#[test]
fn a_store_an_archive_and_the_past_give_the_same_tree_in_either_format() {
    for site in [Site::new(), Site::copy_of(&fixture("store"))] {
        let (archive, signer) = (site.beside("archive"), site.signer("signer"));
        let before = contents(&site.dir);
        let head = signer.sign(&site.audit()).unwrap();
        let proof = site.audit().prove_entry(at(3), &head).unwrap();
        site.audit().export(&archive, ..).unwrap();
        assert_eq!(contents(&site.dir), before, "a reader wrote to the store");

        let archive = Audit::of_archive(&archive);
        assert_eq!(archive.tree_head().as_ref(), Ok(head.unverified()));
        assert_eq!(archive.prove_entry(at(3), &head).as_ref(), Ok(&proof));
        assert_ok(
            &archive.with_signed_head(head.clone(), signer.verifier_key().clone()).verify(&[]),
        );

        let store = open(&site.dir);
        store.upgrade().run().unwrap();
        grow(&store, 300);
        store.keep_signed_head(&signer.sign(&store.audit()).unwrap()).unwrap();
        assert_eq!(store.audit().prove_entry(at(3), &head), Ok(proof));
        let past = store.audit().store_at(head.unverified().size).unwrap();
        assert_eq!(past.audit().tree_head().as_ref(), Ok(head.unverified()));
        assert_ok(&past.audit().verify(&[]));
    }
}

#[test]
fn a_reader_goes_on_from_a_saved_tree_without_changing_it() {
    let (site, signer, _) = signed_at(&[300]);
    grow(&open(&site.dir), 600);
    let before = contents(&site.dir);
    let head = signer.sign(&site.audit()).unwrap();
    for index in [1, 300, 301, 600] {
        assert_proves(&site.audit(), index, &head, &signer);
    }
    assert_eq!(site.verify().tree_through, Some(at(300)));
    assert_eq!(contents(&site.dir), before);
}

#[test]
fn a_damaged_tree_fails_verify_and_never_gives_a_wrong_proof_or_head() {
    let (original, signer, heads) = signed_at(&[290, 600]);
    let sound = contents(&original.dir.join("tree"));
    let prove_all = |audit: Audit| {
        let proofs = [2, 290, 599].map(|it| audit.prove_entry(at(it), &heads[1]).unwrap());
        let consistency = audit.prove_consistency(heads[0].unverified(), &heads[1]).unwrap();
        (proofs, consistency, signer.sign(&audit).unwrap())
    };
    let expected = prove_all(original.audit());
    for (name, bytes) in sound.iter().filter(|(_, bytes)| !bytes.is_empty()) {
        let flips = [0, bytes.len() / 2, bytes.len() - 3].map(|at| Some(flipped(bytes, at)));
        let is_cursor = name.ends_with("cursor");
        let losses = [Some(bytes[..bytes.len() / 2].to_vec()), (is_cursor).then(Vec::new)];
        for damaged in flips.into_iter().chain(losses) {
            let site = Site::copy_of(&original.dir);
            let path = site.dir.join("tree").join(name);
            damaged.map_or_else(|| fs::remove_file(&path), |it| fs::write(&path, it)).unwrap();
            let report = site.verify();
            let codes = Vec::from_iter(report.findings.iter().map(|it| it.code));
            assert_eq!(
                (codes, report.tree_through),
                (vec![FindingCode::TreeDamaged], None),
                "{name:?}"
            );
            assert_eq!(prove_all(site.audit()), expected);
            assert_eq!(prove_all(open(&site.dir).audit()), expected);
            fs::remove_dir_all(site.dir.join("tree")).unwrap();
            assert_ok(&site.verify());
        }
    }
}

#[test]
fn a_writer_mends_a_tree_that_a_proof_finds_damaged_or_that_a_crash_left_unsaved() {
    let (site, signer, heads) = signed_at(&[300]);
    let leaves = site.dir.join("tree/height-0");
    fs::write(&leaves, flipped(&fs::read(&leaves).unwrap(), 0)).unwrap();
    assert_proves(&open(&site.dir).audit(), 2, &heads[0], &signer);
    assert_eq!(site.verify().tree_through, Some(at(300)));

    // Hashes past the cursor may be anything.
    fs::write(&leaves, [fs::read(&leaves).unwrap(), vec![7; 1000]].concat()).unwrap();
    assert_ok(&site.verify());
    let store = open(&site.dir);
    grow(&store, 310);
    signer.sign(&store.audit()).unwrap();
    let report = store.audit().verify(&[]);
    assert_eq!((report.verdict, report.tree_through), (Verdict::Ok, Some(at(310))));
}

#[test]
fn the_tree_of_another_history_is_not_used() {
    let ((site, signer, heads), (other, ..)) = (signed_at(&[9]), signed_at(&[9]));
    fs::remove_dir_all(site.dir.join("tree")).unwrap();
    fs::rename(other.dir.join("tree"), site.dir.join("tree")).unwrap();
    assert_mismatch(&site.verify(), FindingCode::TreeDamaged, 9);
    assert_eq!(signer.sign(&open(&site.dir).audit()).as_ref(), Ok(&heads[0]));
    assert_ok(&site.verify());
}

#[test]
fn a_damaged_entry_is_neither_signed_nor_proven() {
    let (site, signer, heads) = signed_at(&[9]);
    grow(&open(&site.dir), 12);
    site.damage_entry(4);
    assert_eq!(code_of(site.audit().prove_entry(at(4), &heads[0])), ErrorCode::Damaged);
    assert_proves(&site.audit(), 6, &heads[0], &signer);
    let report = site.audit().with_signed_head(heads[0].clone(), signer.verifier_key().clone());
    assert_eq!(report.verify(&[]).anchored_through, None);
    site.damage_entry(11);
    assert_eq!(code_of(signer.sign(&open(&site.dir).audit())), ErrorCode::Damaged);
}

#[test]
fn verify_shows_whether_the_log_still_holds_a_signed_head() {
    let site = Site::new();
    let signer = site.signer("signer");
    let head = signer.sign(&site.audit()).unwrap();
    let against = |site: &Site, key: &VerifierKey| {
        site.audit().with_signed_head(head.clone(), key.clone()).verify(&[])
    };
    let key = signer.verifier_key();
    assert_eq!(against(&site, key).anchored_through, Some(at(ENTRIES)));
    let unsigned = against(&site, site.signer("other").verifier_key());
    assert_eq!(
        (unsigned.verdict, unsigned.findings[0].code),
        (Verdict::Mismatch, FindingCode::BadSignature)
    );
    assert!(against(&Site::new(), key).findings[0].message.contains("another store"));

    let (rewritten, cut) = (Site::copy_of(&site.dir), Site::copy_of(&site.dir));
    rewritten.rewrite("recreate", "mistaken");
    assert_ok(&rewritten.verify());
    assert_mismatch(&against(&rewritten, key), FindingCode::SignedHeadMismatch, ENTRIES);
    assert_eq!(code_of(rewritten.audit().prove_entry(at(1), &head)), ErrorCode::ProofFailed);
    cut.cut_after(9);
    assert_ok(&cut.verify());
    assert_mismatch(&against(&cut, key), FindingCode::SignedHeadMismatch, 10);
}

#[test]
fn a_resumed_verification_checks_the_later_hashes_and_any_signed_head_in_full() {
    let site = Site::empty();
    let store = Store::open_with(&site.dir, options().with_snapshot_entries(Some(10))).unwrap();
    let signer = site.signer("signer");
    grow(&store, 20);
    let old = signer.sign(&store.audit()).unwrap();
    grow(&store, 40);
    store.run_until_idle().unwrap();
    let verified = store.head().unwrap();
    grow(&store, 300);
    store.keep_signed_head(&signer.sign(&store.audit()).unwrap()).unwrap();
    store.close().unwrap();

    let report = site.audit().verify_from(verified, &[]);
    assert_ok(&report);
    assert_eq!((report.resumed_after, report.tree_through), (Some(at(40)), Some(at(300))));
    let anchored = site.audit().with_signed_head(old, signer.verifier_key().clone());
    let report = anchored.verify_from(verified, &[]);
    assert_eq!((report.verdict, report.resumed_after), (Verdict::Ok, None));

    let leaves = site.dir.join("tree/height-0");
    fs::write(&leaves, flipped(&fs::read(&leaves).unwrap(), 100 * 32)).unwrap();
    assert_eq!(site.audit().verify_from(verified, &[]).findings[0].code, FindingCode::TreeDamaged);
    fs::remove_dir_all(site.dir.join("tree")).unwrap();
    assert_ok(&site.audit().verify_from(verified, &[]));
}
