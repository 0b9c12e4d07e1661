//! Whatever file of `data/` is damaged, a salvage accounts for every append that was acknowledged.

use std::{fs, iter, path::Path};

use fastrand::Rng;
use streambook::{
    audit::*,
    data::{Entry, Log, Offset},
    *,
};

use crate::support::*;

const PARTITIONS: u32 = 3;
/// The offset that partition 0 is trimmed to, and at which the cursor of partition 1 stands.
const MARK: Offset = Offset::new(5);

fn partition(store: &Store, number: u32) -> Log {
    store.catalog().open_partition(&id("md/btc"), number).wait().unwrap()
}

/// Returns a store that was closed, one that was killed, and the entries of each of their
/// partitions.
fn originals() -> ([Site; 2], Vec<Vec<Entry>>) {
    let site = Site::empty();
    let mut random = Rng::with_seed(1);
    let new = NewStream::new(id("md/btc")).with_partitions(PARTITIONS);
    open(&site.dir).catalog().create_stream(new).run().unwrap();
    let mut killed = None;
    for _ in 0..3 {
        let store = open(&site.dir);
        let logs: Vec<_> = (0..PARTITIONS).map(|number| partition(&store, number)).collect();
        for _ in 0..40 {
            let payload: Vec<_> = iter::repeat_with(|| random.u8(..)).take(3000).collect();
            let records = random.choice([1, 1, 7, 100_000]).unwrap();
            random.choice(&logs).unwrap().append(records, payload).wait().unwrap();
        }
        logs[0].hard_trim(MARK).wait().unwrap();
        logs[1].open_cursor("reader", Some(MARK)).wait().unwrap();
        killed = Some(Site::copy_of(&site.dir));
    }
    let store = Store::open_read_only(&site.dir).unwrap();
    let read = |number| partition(&store, number).read_entries(Offset::ZERO, u64::MAX, 0).wait();
    let entries = (0..PARTITIONS).map(|number| read(number).unwrap()).collect();
    ([site, killed.unwrap()], entries)
}

/// Damages a random file of `data/`, and describes the damage.
fn damage(dir: &Path, random: &mut Rng) -> String {
    let is_needed = |name: &str| {
        [".sst", ".log", "MANIFEST", "CURRENT", "witness"].iter().any(|it| name.contains(it))
    };
    let mut files = contents(dir);
    files.retain(|path, bytes| {
        let name = path.to_string_lossy();
        name.starts_with("data") && is_needed(&name) && !bytes.is_empty()
    });
    let (path, mut bytes) = random.choice(files).unwrap();
    let at = random.usize(..bytes.len());
    let what = random.choice(["flip", "flip", "cut", "zero", "remove"]).unwrap();
    match what {
        "flip" => bytes = flipped(&bytes, at),
        "cut" => bytes.truncate(at),
        "zero" => bytes[at..].iter_mut().take(4096).for_each(|byte| *byte = 0),
        _ => fs::remove_file(dir.join(&path)).unwrap(),
    }
    if what != "remove" {
        fs::write(dir.join(&path), bytes).unwrap();
    }
    format!("{what} {} at {at}", path.display())
}

fn covers(ranges: &[PayloadRange], partition: u32, offset: Offset) -> bool {
    let is_of_partition = |it: &&PayloadRange| it.owner.as_ref().unwrap().partition == partition;
    let holds = |it: &PayloadRange| (it.offset..it.end.unwrap_or(Offset::MAX)).contains(&offset);
    ranges.iter().filter(is_of_partition).any(holds)
}

#[test]
fn each_payload_is_kept_or_reported_and_no_offset_is_issued_again_unannounced() {
    let (originals, entries) = originals();
    let mut with_gaps = 0;
    let mut with_unknown_ends = 0;
    for seed in 0..std::env::var("SALVAGE_SEEDS").map_or(16, |it| it.parse().unwrap()) {
        let site = Site::copy_of(&originals[seed as usize % 2].dir);
        let what = format!("seed {seed}: {}", damage(&site.dir, &mut Rng::with_seed(seed)));
        let before = contents(&site.dir);
        let report = site.audit().verify_with_payloads(&[]);
        let salvaged = site.audit().salvage(site.beside("new")).expect(&what);
        assert!(before == contents(&site.dir), "{what}");

        let Copied { lost_payloads, unknown_ends, payloads, .. } = &salvaged;
        let named: Vec<_> = report.findings.iter().filter_map(|it| it.payloads.clone()).collect();
        assert_eq!(&named, lost_payloads, "{what}");
        let verdict = if *payloads == Payloads::Copied { Verdict::Ok } else { Verdict::Mismatch };
        assert_eq!(report.verdict, verdict, "{what}: {report:#?}");
        with_gaps += usize::from(!lost_payloads.is_empty());
        with_unknown_ends += usize::from(!unknown_ends.is_empty());

        assert_ok(&Audit::of_directory(site.beside("new")).verify_with_payloads(&[]));
        let store = Store::open_read_only(site.beside("new")).unwrap();
        for (entries, number) in entries.iter().zip(0..) {
            let log = partition(&store, number);
            for entry in entries {
                let offset = entry.header.last_record();
                match log.read_entry(offset).wait() {
                    Ok(Some(read)) => assert!(read == *entry, "{what}"),
                    Ok(None) => assert!(covers(unknown_ends, number, offset), "{what}"),
                    Err(error) => {
                        assert_eq!(error.code(), ErrorCode::Damaged, "{what}");
                        assert!(covers(lost_payloads, number, offset), "{what}");
                    }
                }
            }
        }
        if lost_payloads.is_empty() && unknown_ends.is_empty() {
            let first = partition(&store, 0).first_offset(true).wait().unwrap();
            assert_eq!(first, Some(entries[0][0].header), "{what}");
            let cursors = partition(&store, 1).load_all_cursors().wait().unwrap();
            assert_eq!(cursors.len(), 1, "{what}");
        }
    }
    assert!(with_gaps > 0 && with_unknown_ends > 0);
}

#[test]
fn payloads_in_an_embedders_storage_are_not_vouched_for() {
    let storage = std::sync::Arc::new(data::MemoryLogStorage::default());
    let store = Store::temporary_with(options().with_log_storage(storage)).unwrap();
    assert_ok(&store.audit().verify(&[]));
    assert_eq!(store.audit().verify_with_payloads(&[]).verdict, Verdict::CouldNotCheck);
}
