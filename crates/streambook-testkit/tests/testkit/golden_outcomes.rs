//! Outcomes pass between members, and their replies are also logged for idempotency keys. So the
//! bytes in `outcomes-2.txt` never change. Beside them is what they mean, which a rename may change.

use streambook_model::internal::wire;

use crate::golden::assert_has_every_tag;

const GOLDEN: &str = include_str!("outcomes-2.txt");

fn golden_bytes() -> Vec<Vec<u8>> {
    GOLDEN.lines().map(|line| hex::decode(line.split_once(' ').unwrap().0).unwrap()).collect()
}

#[test]
fn outcomes_keep_their_bytes_and_their_meaning() {
    let mut actual = String::new();
    for bytes in golden_bytes() {
        let [outcome] = wire::read_outcomes(&bytes).unwrap().try_into().unwrap();
        let mut written = Vec::new();
        wire::write_outcome(&outcome, &mut written);
        actual += &format!("{} {outcome:?}\n", hex::encode(written));
    }
    assert!(actual == GOLDEN, "the outcomes are now:\n{actual}");
}

#[test]
fn every_error_reply_and_warning_has_golden_bytes() {
    let before_tags: [(&str, &[u8]); 8] = [
        ("Error", &[0, 0]),
        ("ObjectKind", &[0, 0, 0]),
        ("CursorFault", &[0, 0, 15]),
        ("Place", &[0, 0, 25]),
        ("Reply", &[1, 7, 1]),
        ("Grant", b"\x01\x07\x01\x08\x01t\x01\x04acme"),
        ("Warning", &[1, 7, 0, 1]),
        ("Layer", b"\x01\x07\x00\x01\x00\x01f"),
    ];
    for (name, before) in before_tags {
        assert_has_every_tag(name, &golden_bytes(), before, |it| wire::read_outcomes(it).err());
    }
}
