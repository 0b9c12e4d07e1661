//! Archives hold the log exactly, and notice any change to themselves.

use std::fs;

use streambook::{audit::*, *};

use crate::support::*;

#[test]
fn an_archive_verifies_replays_and_imports_like_its_store() {
    let site = Site::new();
    let file = site.beside("archive");
    let dir = site.beside("imported");
    let exported = site.audit().export(&file, ..).unwrap();
    assert_eq!((exported.entries, exported.bytes), (ENTRIES, file.metadata().unwrap().len()));
    let archive = Audit::of_archive(&file);
    assert_eq!(archive.verify(&[exported.head]), site.audit().verify(&[exported.head]));
    assert_eq!(archive.replay(at(5)).unwrap(), site.audit().replay(at(5)).unwrap());

    let imported = archive.import(&dir, Moment::Head).unwrap();
    assert_eq!((imported.head, imported.payloads), (exported.head, Payloads::Absent));
    assert_eq!(Audit::of_directory(&dir).verify(&[]), site.verify());
    assert_eq!(payloads(&open(&dir), "md/eth"), 0);
    #[cfg(unix)]
    for (path, mode) in [(file, 0o600), (dir, 0o700)] {
        use std::os::unix::fs::PermissionsExt;
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, mode);
    }
}

#[test]
fn the_archive_of_an_empty_log_is_ok() {
    let site = Site::empty();
    assert_eq!(open(&site.dir).audit().export(site.beside("archive"), ..).unwrap().entries, 0);
    let archive = Audit::of_archive(site.beside("archive"));
    assert_ok(&archive.verify(&[]));
    assert_eq!(archive.import(site.beside("new"), Moment::Head).unwrap().head.index, at(0));
}

#[test]
fn any_changed_cut_or_added_byte_is_noticed() {
    let site = Site::new();
    let file = site.beside("archive");
    let dir = site.beside("imported");
    site.audit().export(&file, ..).unwrap();
    let bytes = fs::read(&file).unwrap();
    let archive = Audit::of_archive(&file);
    let changed = (0..bytes.len()).map(|at| flipped(&bytes, at));
    let cut = (16..bytes.len()).map(|length| bytes[..length].to_vec());
    let added = [[&bytes[..], &[0]].concat(), bytes.repeat(2)];
    for (case, damaged) in changed.chain(cut).chain(added).enumerate() {
        fs::write(&file, &damaged).unwrap();
        assert_eq!(code_of(archive.import(&dir, Moment::Head)), ErrorCode::Damaged, "{case}");
        // A verification reads the same way, but costs a scratch database.
        if case % 37 == 0 || damaged.len() > bytes.len() {
            assert_eq!(archive.verify(&[]).verdict, Verdict::Mismatch, "{case}");
            assert_eq!(code_of(archive.replay(Moment::Head)), ErrorCode::Damaged, "{case}");
        }
    }
    assert!(!dir.exists());
}

#[test]
fn blocks_cannot_be_dropped_or_swapped_and_those_before_damage_are_salvaged() {
    const HEADER_BYTES: usize = 149;
    let site = Site::empty();
    let store = open(&site.dir);
    let file = site.beside("archive");
    for n in 0..4 {
        let stream = NewStream::new(id(&format!("md/{n}")));
        let large = stream.with_properties([("notes", "x".repeat(300 * 1024))]);
        store.catalog().create_stream(large).run().unwrap();
    }
    assert!(store.audit().export(&file, ..).unwrap().bytes < 4096);
    let bytes = fs::read(&file).unwrap();
    let archive = Audit::of_archive(&file);
    assert_ok(&archive.verify(&[]));

    let (header, mut rest) = bytes.split_at(HEADER_BYTES);
    let blocks = [(); 4].map(|()| {
        let frame_bytes = u32::from_be_bytes(*rest.first_chunk().unwrap()) as usize;
        rest.split_off(..8 + frame_bytes + 32).unwrap()
    });
    for order in [&[0, 1][..], &[0, 1, 3], &[0, 1, 3, 2], &[0, 1, 1, 2, 3]] {
        fs::write(
            &file,
            [header, &order.iter().map(|&at| blocks[at]).collect::<Vec<_>>().concat()].concat(),
        )
        .unwrap();
        assert_mismatch(&archive.verify(&[]), FindingCode::BrokenChain, 3);
    }
    let lost = archive.salvage(site.beside("salvaged")).unwrap().lost.unwrap();
    assert_eq!((lost.from, lost.entries), (at(3), 2));
}

#[test]
fn later_archives_are_checked_alone_and_replayed_after_the_earlier_ones() {
    let site = Site::new();
    let [first, second, third] = ["first", "second", "third"].map(|name| site.beside(name));
    let early = site.audit().export(&first, ..at(4)).unwrap().head;
    let middle = site.audit().export(&second, at(4)..=at(8)).unwrap().head;
    assert_eq!(site.audit().export(&third, at(9)..).unwrap().base, middle);

    let later = Audit::of_archive(&third);
    let report = later.verify(&[middle]);
    assert_eq!((report.verdict, unchecked(&report)), (Verdict::Ok, vec!["replay"]));
    assert_eq!(later.verify(&[early]).verdict, Verdict::CouldNotCheck);
    assert_eq!(later.entries(EntryFilter::default()).unwrap().map(Result::unwrap).count(), 4);
    assert_eq!(code_of(later.replay(Moment::Head)), ErrorCode::InvalidArgument);
    assert_eq!(code_of(later.import(site.beside("new"), Moment::Head)), ErrorCode::InvalidArgument);

    assert_eq!(Audit::of_archives([&first, &second, &third]).verify(&[]), site.verify());
    assert_eq!(code_of(Audit::of_archives([&first, &third]).head()), ErrorCode::InvalidArgument);
}

#[test]
fn a_refused_or_failed_export_leaves_nothing() {
    let site = Site::new();
    let audit = site.audit();
    let file = site.beside("archive");
    fs::write(site.beside("taken"), "precious").unwrap();
    site.damage_entry(7);
    let before = contents(&site.beside(""));
    assert_eq!(code_of(audit.export(site.beside("taken"), ..)), ErrorCode::AlreadyExists);
    assert_eq!(code_of(audit.export(&file, ..)), ErrorCode::Damaged);
    assert_eq!(code_of(audit.export(&file, at(99)..)), ErrorCode::InvalidArgument);
    assert_eq!(code_of(audit.export(&file, at(5)..=at(2))), ErrorCode::InvalidArgument);
    assert_eq!(code_of(audit.export(site.dir.join("log/x.sst"), ..)), ErrorCode::InvalidArgument);
    assert!(before == contents(&site.beside("")));
}
