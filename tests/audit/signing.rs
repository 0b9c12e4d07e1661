//! A signer never contradicts itself, and a monitor catches one that does.

use std::{fs, thread, time::Duration};

use streambook::{audit::*, proof::*, *};

use crate::{support::*, wait::eventually};

fn signing(site: &Site, signer: &Signer) -> Store {
    Store::open_with(&site.dir, options().with_signer(signer.clone())).unwrap()
}

fn kept_size(site: &Site) -> u64 {
    site.audit().signed_head().unwrap().unwrap().unverified().size.get()
}

#[test]
fn a_store_signs_regularly_and_as_it_closes() {
    let site = Site::new();
    let signer = site.signer("signer");
    let often = options().with_signer(signer.clone()).with_sign_interval(Duration::from_millis(5));
    let store = Store::open_with(&site.dir, often).unwrap();
    grow(&store, 20);
    let status = eventually(|| {
        let status = store.status().unwrap().signing.unwrap();
        if status.through == at(20) { Ok(status) } else { Err(status) }
    });
    assert_eq!((status.verifier_key.as_ref(), status.error), (Some(signer.verifier_key()), None));
    store.close().unwrap();

    grow(&signing(&site, &signer), 30);
    assert_eq!(kept_size(&site), 30);
    assert_eq!(site.verify().tree_through, Some(at(30)));
}

#[test]
fn the_key_is_in_no_file_of_the_store_or_of_a_backup() {
    let site = Site::new();
    let key = SigningKey::generate("example.com/catalog").unwrap();
    let secret = key.to_secret_text().split_off("PRIVATE+KEY+example.com/catalog+12345678+".len());
    let inside = options().with_signer(Signer::new(key.clone(), site.dir.join("signer")));
    assert_eq!(code_of(Store::open_with(&site.dir, inside)), ErrorCode::InvalidArgument);

    let store = signing(&site, &Signer::new(key, site.beside("signer")));
    store.audit().signed_head().unwrap().unwrap();
    store.audit().backup(site.beside("backup")).unwrap();
    assert!(!format!("{:?}", store.audit()).contains(&secret));
    store.close().unwrap();
    for (path, bytes) in contents(&site.beside("")) {
        assert!(!String::from_utf8_lossy(&bytes).contains(&secret), "{path:?}");
    }
}

#[test]
fn a_store_that_was_put_back_is_not_signed_until_it_is_restored() {
    let site = Site::new();
    let (signer, copy) = (site.signer("signer"), Site::copy_of(&site.dir));
    grow(&signing(&site, &signer), 20);
    let last = site.audit().signed_head().unwrap().unwrap();

    let store = signing(&copy, &signer);
    for size in [ENTRIES, 20, 25] {
        grow(&store, size);
        assert_eq!(code_of(store.audit().signed_head()), ErrorCode::ProofFailed, "{size}");
    }
    let error = eventually(|| store.status().unwrap().signing.unwrap().error.ok_or("no error"));
    assert!(error.contains("would contradict an earlier head"), "{error}");
    store.close().unwrap();
    assert_eq!(copy.audit().signed_head(), Ok(None));

    // Two restores of one store must not share an origin either.
    let mut origins = vec![last.unverified().origin.clone()];
    for _ in 0..2 {
        let restored = Site::empty();
        copy.audit().restore(&restored.dir).unwrap();
        let head = signing(&restored, &signer).audit().signed_head().unwrap().unwrap();
        assert!(!origins.contains(&head.unverified().origin));
        origins.push(head.unverified().origin.clone());
    }
    assert_eq!(signer.sign(&site.audit()), Ok(last));
}

#[test]
fn a_signer_without_its_directory_goes_by_the_head_that_the_store_keeps() {
    let site = Site::new();
    signing(&site, &site.signer("lost")).close().unwrap();
    let kept = fs::read(site.dir.join("signed-head")).unwrap();
    site.rewrite("recreate", "mistaken");
    fs::write(site.dir.join("signed-head"), kept).unwrap();
    assert_eq!(code_of(site.signer("new").sign(&site.audit())), ErrorCode::ProofFailed);
    assert_mismatch(&site.verify(), FindingCode::SignedHeadMismatch, ENTRIES);
}

#[test]
fn a_signer_whose_last_head_is_unreadable_signs_nothing() {
    let site = Site::new();
    let signer = site.signer("signer");
    let origin = signer.sign(&site.audit()).unwrap().unverified().origin.clone();
    fs::write(site.beside("signer").join(origin.to_file_name()), "").unwrap();
    assert_eq!(code_of(signer.sign(&site.audit())), ErrorCode::Damaged);
}

#[test]
fn heads_that_are_signed_at_once_during_writes_all_extend_each_other() {
    let site = Site::empty();
    let signer = site.signer("signer");
    let store = signing(&site, &signer);
    let mut heads: Vec<SignedHead> = thread::scope(|scope| {
        let sign =
            || Vec::from_iter((0..15).map(|_| store.audit().signed_head().unwrap().unwrap()));
        let signers = [scope.spawn(sign), scope.spawn(sign), scope.spawn(sign)];
        (1..=100).for_each(|step| grow(&store, 3 * step));
        signers.into_iter().flat_map(|it| it.join().unwrap()).collect()
    });
    heads.sort_by_key(|it| it.unverified().size);
    for pair in heads.windows(2) {
        let proof = store.audit().prove_consistency(pair[0].unverified(), &pair[1]).unwrap();
        proof.verify(&pair[0], signer.verifier_key()).unwrap();
    }
    assert_ok(&store.audit().verify(&[]));
}

#[test]
fn a_store_keeps_only_the_newest_head_of_its_own_history() {
    let (site, other) = (Site::new(), Site::new());
    let (store, signer) = (open(&site.dir), site.signer("signer"));
    let old = signer.sign(&store.audit()).unwrap();
    grow(&store, 20);
    let new = signer.sign(&store.audit()).unwrap();
    for head in [&new, &old] {
        store.keep_signed_head(head).unwrap();
    }
    let foreign = signer.sign(&other.audit()).unwrap();
    assert_eq!(code_of(store.keep_signed_head(&foreign)), ErrorCode::ProofFailed);
    assert_eq!(store.audit().signed_head(), Ok(Some(new)));
}

/// A store, and a monitor that has seen all of it. Each later signer has the key but no memory.
struct Watched {
    site: Site,
    key: SigningKey,
    monitor: Monitor,
}

impl Watched {
    fn new() -> Self {
        let (site, key) = (Site::new(), SigningKey::generate("example.com/catalog").unwrap());
        let monitor = Monitor::new(key.verifier_key().clone(), site.beside("monitor"));
        let watched = Self { site, key, monitor };
        let first = watched.check(&watched.site, ENTRIES);
        assert_eq!((first.previous, first.alarm), (None, None));
        watched
    }

    fn check(&self, site: &Site, size: u64) -> Monitored {
        let state = tempfile::tempdir().unwrap();
        let store = signing(site, &Signer::new(self.key.clone(), state.path()));
        grow(&store, size);
        self.monitor.check(&store.audit()).unwrap()
    }

    /// Checks that the alarm repeats, that its evidence stands alone, and that the kept head stays.
    #[track_caller]
    fn assert_alarm(&self, site: &Site, size: u64, kind: AlarmKind) {
        let kept = fs::read(self.site.beside("monitor/signed-head")).unwrap();
        let Monitored { previous, newest, alarm, .. } = self.check(site, size);
        let alarm = alarm.unwrap();
        assert_eq!(alarm.kind, kind, "{alarm:?}");
        assert_eq!(self.check(site, size).alarm.as_ref(), Some(&alarm));
        for (name, head) in [("kept", previous), ("newest", newest)] {
            let saved: SignedHead =
                fs::read_to_string(alarm.evidence.join(name)).unwrap().parse().unwrap();
            assert_eq!(saved.verify(self.key.verifier_key()).ok(), head.as_ref());
        }
        assert_eq!(fs::read(self.site.beside("monitor/signed-head")).unwrap(), kept);
    }
}

#[test]
fn a_monitor_follows_a_log_that_only_grows() {
    let watched = Watched::new();
    for (before, size) in [(ENTRIES, ENTRIES), (ENTRIES, 13), (13, 300)] {
        let Monitored { previous, newest, alarm, .. } = watched.check(&watched.site, size);
        assert_eq!(
            (previous.unwrap().size, newest.unwrap().size, alarm),
            (at(before), at(size), None)
        );
    }
}

#[test]
fn a_monitor_catches_a_rewritten_log_with_a_recomputed_chain() {
    for size in [ENTRIES, 20] {
        let watched = Watched::new();
        watched.site.rewrite("recreate", "mistaken");
        assert_ok(&watched.site.verify());
        watched.assert_alarm(&watched.site, size, AlarmKind::Rewrite);
    }
}

#[test]
fn a_monitor_catches_a_cut_tail_even_once_the_log_has_grown_again() {
    let watched = Watched::new();
    watched.site.cut_after(9);
    assert_ok(&watched.site.verify());
    watched.assert_alarm(&watched.site, 9, AlarmKind::Rollback);
    watched.assert_alarm(&watched.site, 20, AlarmKind::Rewrite);
}

#[test]
fn a_monitor_catches_a_restore_until_someone_accepts_it() {
    let (watched, restored) = (Watched::new(), Site::empty());
    watched.site.audit().restore_to(&restored.dir, at(10)).unwrap();
    watched.assert_alarm(&restored, 20, AlarmKind::Fork);
    fs::remove_file(watched.site.beside("monitor/signed-head")).unwrap();
    assert_eq!(watched.check(&restored, 21).alarm, None);
}

#[test]
fn a_monitor_is_not_content_with_an_old_head_a_missing_one_or_another_keys() {
    let watched = Watched::new();
    let Watched { site, monitor, .. } = &watched;
    let assert_unproven = |part: &str| {
        let alarm = monitor.check(&site.audit()).unwrap().alarm.unwrap();
        assert!(alarm.kind == AlarmKind::Unproven && alarm.message.contains(part), "{alarm:?}");
        assert!(fs::read_to_string(alarm.evidence.join("reason")).unwrap().contains(part));
    };
    let kept = fs::read(site.dir.join("signed-head")).unwrap();
    site.edit_entry(ENTRIES, |_| None);
    assert_unproven("damaged");
    site.rewrite("recreate", "mistaken");
    assert_unproven("no signed head");
    fs::write(site.dir.join("signed-head"), kept).unwrap();
    assert_unproven("the log ends at index 11");
    fs::remove_file(site.dir.join("signed-head")).unwrap();
    signing(site, &site.signer("other")).close().unwrap();
    assert_unproven("no signature by the key");

    // What cannot be checked is neither good nor an alarm.
    let gone = Audit::of_directory(site.beside("gone"));
    assert_eq!(code_of(monitor.check(&gone)), ErrorCode::NoSuchStore);
    fs::write(site.beside("monitor/signed-head"), "").unwrap();
    assert_eq!(code_of(monitor.check(&site.audit())), ErrorCode::Damaged);
}
