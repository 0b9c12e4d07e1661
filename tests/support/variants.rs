//! Golden bytes for the enums that members exchange in postcard.

use std::{any::type_name, collections::BTreeSet};

use serde::{Serialize, de::DeserializeOwned};

/// Returns a line with the bytes of each value. Every variant must be among them.
#[track_caller]
pub fn lines_of<T: Serialize + DeserializeOwned>(name: &str, values: &[T]) -> String {
    let mut tags = BTreeSet::new();
    let mut lines = String::new();
    for value in values {
        let bytes = postcard::to_allocvec(value).unwrap();
        let read: T = postcard::from_bytes(&bytes).unwrap();
        assert_eq!(postcard::to_allocvec(&read).unwrap(), bytes);
        tags.insert(bytes[0]);
        let hex: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
        lines += &format!("{name} {hex}\n");
    }
    let is_known = |tag: &u8| {
        !matches!(postcard::from_bytes::<T>(&[*tag]), Err(postcard::Error::SerdeDeCustom))
    };
    let known: BTreeSet<_> = (0..128).filter(is_known).collect();
    assert_eq!(tags, known, "a variant of {} has no golden bytes", type_name::<T>());
    lines
}

#[track_caller]
pub fn assert_same_protocol(actual: &str, golden: &str) {
    assert!(actual == golden, "other bytes need another version of the protocol:\n{actual}");
}
