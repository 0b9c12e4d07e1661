//! Salvaging a damaged log with the help of a backup or an archive.

use std::fs;

use streambook::{audit::*, *};

use crate::support::*;

/// A backup and an archive of `site`, each through `last`.
fn backups(site: &Site, last: u64) -> [Audit; 2] {
    let [dir, file] = ["backup", "archive"].map(|it| site.beside(&format!("{it}-{last}")));
    site.audit().import(&dir, at(last)).unwrap();
    site.audit().export(&file, ..=at(last)).unwrap();
    [Audit::of_directory(dir), Audit::of_archive(file)]
}

#[test]
fn a_backup_that_reaches_the_damage_loses_no_entry_and_no_payload() {
    let original = Site::new();
    type Harm = fn(&Site);
    let harms: [(Harm, u64); 5] = [
        (|site| site.damage_entry(1), 4),
        (|site| site.damage_entry(7), 7),
        (|site| site.edit_entry(6, |row| Some(flipped(&row, 3))), 6),
        (|site| site.edit_entry(5, |_| None), 5),
        (|site| site.damage_entry(ENTRIES), ENTRIES),
    ];
    for (harm, last) in harms {
        let site = Site::copy_of(&original.dir);
        harm(&site);
        let before = contents(&site.dir);
        for (name, backup) in ["a", "b"].into_iter().zip(backups(&original, last)) {
            let dir = site.beside(name);
            let lost = site.audit().salvage_with(&dir, &backup).unwrap().lost;
            assert_eq!(lost.map_or(0, |it| it.entries), 0, "through {last}");
            assert_eq!(Audit::of_directory(&dir).verify(&[]), original.verify());
            assert_eq!(payloads(&open(&dir), "md/eth"), 1);
        }
        assert!(before == contents(&site.dir));
    }
}

#[test]
fn damage_after_the_backup_is_still_a_loss() {
    let site = Site::new();
    let backups = backups(&site, 4);
    site.damage_entry(2);
    site.damage_entry(7);
    for (name, backup) in ["a", "b"].into_iter().zip(backups) {
        let salvaged = site.audit().salvage_with(site.beside(name), &backup).unwrap();
        let lost = salvaged.lost.unwrap();
        assert_eq!((salvaged.head.index, lost.from, lost.entries), (at(6), at(7), ENTRIES - 6));
    }
}

#[test]
fn two_copies_that_are_damaged_in_different_places_make_a_whole_one() {
    let site = Site::new();
    let (other, expected) = (Site::copy_of(&site.dir), site.verify());
    site.damage_entry(3);
    other.damage_entry(7);
    assert_eq!(site.audit().salvage_with(site.beside("new"), &other.audit()).unwrap().lost, None);
    assert_eq!(Audit::of_directory(site.beside("new")).verify(&[]), expected);
}

#[test]
fn bytes_after_an_archive_do_not_spoil_it() {
    let site = Site::new();
    let ([_, archive], file) = (backups(&site, 4), site.beside("archive-4"));
    fs::write(&file, [fs::read(&file).unwrap(), b"more".to_vec()].concat()).unwrap();
    site.damage_entry(3);
    assert_eq!(site.audit().salvage_with(site.beside("new"), &archive).unwrap().lost, None);
}

#[test]
fn a_backup_of_another_store_or_history_is_refused() {
    let (original, stranger) = (Site::new(), Site::new());
    let [fork, _] = backups(&original, 4);
    open(&original.beside("backup-4")).catalog().create_namespace("elsewhere").run().unwrap();
    // The histories part at index 5: after the damage, and before it.
    for damaged in [2, ENTRIES] {
        let site = Site::copy_of(&original.dir);
        site.damage_entry(damaged);
        for (backup, cause) in [(&fork, "another history"), (&stranger.audit(), "another store")] {
            let refusal = site.audit().salvage_with(site.beside("new"), backup).unwrap_err();
            assert_eq!(refusal.code(), ErrorCode::InvalidArgument);
            assert!(refusal.to_string().contains(cause), "{refusal}");
            assert!(!site.beside("new").exists());
        }
    }
}
