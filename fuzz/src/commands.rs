//! Compares generated requests' replies, their replay or one group of queries with the reference
//! model. The first byte chooses which.

use streambook_testkit::internal::Model;

pub fn check(input: &[u8]) {
    Model::fuzz(input).unwrap_or_else(|mismatch| panic!("{mismatch}"));
}
