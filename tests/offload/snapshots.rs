//! Snapshots save a replay, never change an answer, and are checked.

use std::{fs, path::PathBuf};

use streambook::{
    audit::{Audit, FindingCode, Moment},
    *,
};

use crate::{bucket::Verb, support::*};

/// There are enough for `history` to get layers, and for some of those to be merged.
const SNAPSHOTS: u64 = 14;
const SPACING: u64 = 10;
const HEAD: u64 = SNAPSHOTS * SPACING + 3;

/// Returns a closed store with a snapshot at each tenth index.
fn with_snapshots(counter: &Counter) -> Site {
    let site = Site::new();
    for length in [SPACING; SNAPSHOTS as usize] {
        // The store writes without snapshots, so that none is taken before the index is reached.
        site.write(&Store::open_with(&site.dir, options(&site, counter)).unwrap(), length);
        site.open_with_snapshots(options(&site, counter)).run_until_idle().unwrap();
    }
    site.write(&Store::open_with(&site.dir, options(&site, counter)).unwrap(), 3);
    assert_eq!(manifests(&site).len() as u64, SNAPSHOTS);
    counter.take_calls();
    site
}

fn options(site: &Site, counter: &Counter) -> Options {
    site.options().with_projection(counter.clone())
}

fn manifests(site: &Site) -> Vec<PathBuf> {
    files_with(&site.dir.join("snapshots"), "json")
}

/// Returns the first table file of a projection's last layer.
fn file_of(manifest: &PathBuf, projection: &str) -> PathBuf {
    let json: serde_json::Value = serde_json::from_slice(&fs::read(manifest).unwrap()).unwrap();
    let table =
        json["tables"].as_array().unwrap().iter().find(|it| it["name"] == projection).unwrap();
    let hash = table["layers"].as_array().unwrap().last().unwrap()["files"][0].as_str().unwrap();
    manifest.parent().unwrap().with_file_name("rows").join(format!("{hash}.sst"))
}

#[test]
fn the_past_is_the_same_with_snapshots_and_costs_only_the_entries_after_one() {
    let counter = Counter::default();
    let site = with_snapshots(&counter);
    let with = site.audit().with_options(options(&site, &counter));
    with.export(site.beside("archive"), ..).unwrap();
    let without = Audit::of_archive(site.beside("archive")).with_options(site.options());
    let tenant = TenantName::default();

    for index in [9, 10, 47, 125, HEAD] {
        for moment in [Moment::Index(at(index)), Moment::Time(time_of(index))] {
            let past = with.store_at(moment).unwrap();
            assert_eq!((Counter::read(&past), counter.take_calls()), (index, index % SPACING));
        }
        let past = site.audit().store_at(at(index)).unwrap();
        assert_eq!(stored_digests(&past), replayed_digests(&without, at(index)), "at {index}");
        assert_eq!(
            past.audit().history(&tenant, &stream(0)).unwrap().count() as u64,
            index / STREAMS
        );
    }
    assert_ok(&site.audit().store_at(at(125)).unwrap().audit().verify(&[]));
    for (from, to) in [(0, HEAD), (2, 11), (41, 43), (41, 138)] {
        let diff =
            |audit: &Audit| audit.diff(&tenant, time_of(from), at(to)).unwrap().collect::<Vec<_>>();
        assert_eq!(
            (diff(&with).len() as u64, diff(&with)),
            ((to - from).min(STREAMS), diff(&without))
        );
    }
}

#[test]
fn lost_derived_state_comes_back_from_a_snapshot_unless_its_applier_has_changed() {
    let counter = Counter::default();
    let site = with_snapshots(&counter);
    fs::remove_dir_all(site.dir.join("derived")).unwrap();
    let store = Store::open_with(&site.dir, options(&site, &counter)).unwrap();
    assert_eq!((Counter::read(&store), counter.take_calls()), (HEAD, 3));
    assert_ok(&store.audit().verify(&[]));
    store.close().unwrap();

    let mut changed = counter.clone();
    changed.version += 1;
    changed.take_calls();
    let store = Store::open_with(&site.dir, options(&site, &changed)).unwrap();
    assert_eq!((Counter::read(&store), changed.take_calls()), (HEAD, HEAD));
}

#[test]
fn an_old_moment_of_a_trimmed_store_needs_only_the_segments_after_its_snapshot() {
    let site = Site::new();
    let store = site.open_with_snapshots(site.options());
    for _ in 0..6 {
        site.write(&store, 12);
        store.offload(&trim_all()).unwrap();
    }
    let expected = store.audit().store_at(at(50)).unwrap().catalog().load_stream(&stream(50));
    store.close().unwrap();
    fs::remove_dir_all(site.dir.join("snapshots")).unwrap();

    for audit in [site.audit(), site.bucket()] {
        let requests = site.cloud.requests_of(|| {
            assert_eq!(
                audit.store_at(time_of(50)).unwrap().catalog().load_stream(&stream(50)),
                expected
            );
        });
        let first_two =
            ["00000000000000000001-", "00000000000000000013-"].map(|it| format!("segments/{it}"));
        let is_early = |name: &String| first_two.iter().any(|it| name.contains(it));
        assert!(
            !requests.iter().any(|(verb, name)| *verb == Verb::Get && is_early(name)),
            "{requests:#?}"
        );
    }
}

#[test]
fn a_damaged_snapshot_is_passed_over_reported_and_then_removed() {
    let site = with_snapshots(&Counter::default());
    let digests = replayed_digests(&site.audit(), Moment::Head);
    let newest = manifests(&site).pop().unwrap();
    for file in [file_of(&newest, "history"), file_of(&newest, "catalog"), newest.clone()] {
        flip_a_bit(&file);
        assert_eq!(stored_digests(&site.audit().store_at(Moment::Head).unwrap()), digests);
        let report = site.audit().verify(&[]);
        let message = assert_mismatch(&report, FindingCode::SnapshotDamaged);
        assert!(message.contains(file.to_str().unwrap()), "{message}");
        flip_a_bit(&file);
    }

    fs::remove_file(file_of(&newest, "history")).unwrap();
    let store = site.open_with_snapshots(site.options());
    site.write(&store, SPACING);
    assert!(!newest.exists());
    assert_ok(&store.audit().verify(&[]));
}

#[test]
fn a_full_verification_finds_a_whole_snapshot_with_wrong_rows() {
    let counter = Counter::default();
    let site = with_snapshots(&counter);
    let audit = site.audit().with_options(options(&site, &counter));
    let [earlier, later] = [5, 6].map(|it| manifests(&site).remove(it));
    let sound = fs::read_to_string(&later).unwrap();
    let hash_in = |manifest, projection| {
        file_of(manifest, projection).file_stem().unwrap().to_str().unwrap().to_owned()
    };
    for projection in ["catalog", "history", "counter"] {
        let forged = sound.replace(&hash_in(&later, projection), &hash_in(&earlier, projection));
        let (start, _) = later.to_str().unwrap().rsplit_once('-').unwrap();
        let path = format!("{start}-{}.json", blake3::hash(forged.as_bytes()));
        fs::write(&path, forged).unwrap();
        let message = assert_mismatch(&audit.verify(&[]), FindingCode::SnapshotDamaged);
        assert!(message.contains(&format!("{path} has other rows of {projection}")), "{message}");
        fs::remove_file(path).unwrap();
    }
}

#[test]
fn a_verification_goes_on_from_an_earlier_one_and_says_so() {
    let counter = Counter::default();
    let site = with_snapshots(&counter);
    let audit = site.audit().with_options(options(&site, &counter));
    let position = |index| site.audit().store_at(at(index)).unwrap().head().unwrap();
    let full = audit.verify(&[]);
    assert_eq!((full.resumed_after, full.not_checked.len()), (None, 0));

    counter.take_calls();
    let resumed = audit.verify_from(position(127), &[]);
    assert_ok(&resumed);
    assert_eq!((resumed.resumed_after, &resumed.digests), (Some(at(120)), &full.digests));
    assert_eq!(resumed.not_checked[0].what, "earlier entries");
    assert!(counter.take_calls() <= 2 * (HEAD - 120));
    assert_eq!(audit.verify_from(position(127), &[position(33)]).resumed_after, Some(at(30)));
    assert_eq!(audit.verify_from(position(9), &[]).resumed_after, None);

    let rewritten = Position { hash: position(126).hash, ..position(127) };
    assert_mismatch(&audit.verify_from(rewritten, &[]), FindingCode::AnchorMismatch);
    flip_a_bit(&file_of(&manifests(&site).pop().unwrap(), "catalog"));
    assert_mismatch(&audit.verify_from(position(127), &[]), FindingCode::SnapshotDamaged);
}

#[test]
fn snapshots_stay_within_their_share_and_thin_out_with_age() {
    const ALLOWED: u64 = 16 * 1024 * 1024;
    let site = Site::new();
    // Each snapshot has this value, so it is large, and comes at least this many entries later.
    let mut value = vec![0; 1024 * 1024];
    let spacing = value.len() / 256 + 50;
    fastrand::Rng::with_seed(1).fill(&mut value);
    let store = site.open_with_snapshots(site.options());
    let catalog = store.catalog();
    catalog.kv_put("large", value).run().unwrap();
    for _ in 0..24 {
        let puts: Vec<_> = (0..spacing).map(|_| catalog.kv_put("small", "1").submit()).collect();
        for put in puts {
            put.wait().unwrap();
        }
        store.offload(&keep_all()).unwrap();
    }
    store.close().unwrap();

    for dir in [site.dir.join("snapshots"), site.beside("bucket")] {
        let bytes: u64 =
            files_with(&dir, "sst").iter().map(|it| it.metadata().unwrap().len()).sum();
        assert!((ALLOWED / 8 * 7..=ALLOWED).contains(&bytes), "{bytes} bytes");
        let index_of = |it: &PathBuf| {
            it.file_name()?.to_str()?.split('-').next().filter(|it| it.len() == 20)?.parse().ok()
        };
        let indexes: Vec<u64> = files_with(&dir, "json").iter().filter_map(index_of).collect();
        let (older, newer) = indexes.split_at(indexes.len() / 2);
        assert!(older[older.len() - 1] > newer[newer.len() - 1] - newer[0], "{indexes:?}");
    }
}
