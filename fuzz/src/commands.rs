//! Compares the replies to generated requests with the reference model's.

use streambook_testkit::internal::{Model, Script};

pub fn check(tape: &[u8]) -> bool {
    let script = Script::from_tape(tape);
    Model::check_script(&script).unwrap_or_else(|mismatch| panic!("{mismatch}"));
    !script.turns.is_empty()
}
