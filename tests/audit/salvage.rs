//! Salvaging a damaged log with the help of a backup or an archive.

use std::fs;

use streambook::{audit::*, *};

use crate::support::*;

/// Returns a backup and an archive of `site`, each through `last`.
fn backups(site: &Site, last: u64) -> [Audit; 2] {
    let [dir, file] = ["backup", "archive"].map(|it| site.beside(&format!("{it}-{last}")));
    site.audit().import(&dir, at(last)).unwrap();
    site.audit().export(&file, ..=at(last)).unwrap();
    [Audit::of_directory(dir), Audit::of_archive(file)]
}

#[test]
fn a_backup_that_reaches_the_damage_loses_no_entry_and_no_payload() {
    let original = Site::new();
    type Damage = fn(&Site);
    let damages: [(Damage, u64); 5] = [
        (|site| site.damage_entry(1), 4),
        (|site| site.damage_entry(7), 7),
        (|site| site.edit_entry(6, |row| Some(flipped(&row, 3))), 6),
        (|site| site.edit_entry(5, |_| None), 5),
        (|site| site.damage_entry(ENTRIES), ENTRIES),
    ];
    for (damage, last) in damages {
        let site = Site::copy_of(&original.dir);
        damage(&site);
        let before = contents(&site.dir);
        for (name, backup) in ["a", "b"].into_iter().zip(backups(&original, last)) {
            let dir = site.beside(name);
            let lost = site.audit().salvage_with(&dir, &backup).unwrap().lost;
            assert_eq!(lost, None, "through {last}");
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
fn a_lost_or_cut_table_file_costs_no_later_entry() {
    let (original, sixth) = Site::with_tables(7, 6);
    let [backup, _] = backups(&original, 6);
    for is_lost in [true, false] {
        let site = Site::copy_of(&original.dir);
        let file = site.dir.join(&sixth);
        let dir = site.beside("new");
        if is_lost { fs::remove_file(file) } else { fs::write(file, "cut") }.unwrap();
        assert_eq!(site.audit().salvage_with(&dir, &backup).unwrap().lost, None);
        assert_eq!(Audit::of_directory(dir).verify(&[]), original.verify());
    }
}

#[test]
fn a_tail_that_is_gone_is_a_loss_by_the_witness() {
    let site = Site::new();
    let [backup, _] = backups(&site, 4);
    site.damage_entry(2);
    site.edit_entry(ENTRIES, |_| None);
    let lost = site.audit().salvage_with(site.beside("new"), &backup).unwrap().lost.unwrap();
    assert_eq!((lost.from, lost.entries), (at(ENTRIES), 1));
}

fn assert_refused(site: &Site, backup: &Audit, cause: &str) {
    let refusal = site.audit().salvage_with(site.beside("new"), backup).unwrap_err();
    assert_eq!(refusal.code(), ErrorCode::InvalidArgument);
    assert!(refusal.to_string().contains(cause), "{refusal}");
    assert!(!site.beside("new").exists());
}

#[test]
fn a_damaged_backup_helps_once_it_is_salvaged() {
    let site = Site::new();
    let other = Site::copy_of(&site.dir);
    let expected = site.verify();
    site.damage_entry(3);
    other.damage_entry(7);
    assert_refused(&site, &other.audit(), "salvage the backup first");

    other.audit().salvage(other.beside("sound")).unwrap();
    let backup = Audit::of_directory(other.beside("sound"));
    assert_eq!(site.audit().salvage_with(site.beside("new"), &backup).unwrap().lost, None);
    assert_eq!(Audit::of_directory(site.beside("new")).verify(&[]), expected);
}

#[test]
fn a_backup_of_another_store_or_history_is_refused() {
    let original = Site::new();
    let [fork, _] = backups(&original, 4);
    open(&original.beside("backup-4")).catalog().create_namespace("elsewhere").run().unwrap();
    // The histories part at index 5: after the damage, before it, and inside it.
    for lost in [2..=2, ENTRIES..=ENTRIES, 3..=8] {
        let site = Site::copy_of(&original.dir);
        for index in lost {
            site.edit_entry(index, |_| None);
        }
        assert_refused(&site, &fork, "another history");
    }
    assert_refused(&original, &Site::new().audit(), "another store");
}

#[test]
fn a_backup_that_is_newer_than_the_payloads_is_refused() {
    let newer = Site::new();
    let older = Site::copy_of(&newer.dir);
    open(&newer.dir).catalog().create_namespace("later").run().unwrap();
    assert_refused(&older, &newer.audit(), "restore it instead");
}
