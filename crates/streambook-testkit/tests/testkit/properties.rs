//! A property map behaves as a map of the standard library does.

use std::collections::BTreeMap;

use proptest::{collection::vec, prelude::*, sample::select};
use streambook_model::Properties;

/// Generates text whose length lies near a point where it needs another digit, and whose bytes
/// could be mistaken for a length.
fn text() -> impl Strategy<Value = String> {
    (select(&["", "\0", "A", "\u{7f}", "é"][..]), select(&[1, 2, 32, 63, 64, 65, 4095, 4096][..]))
        .prop_map(|(unit, times)| unit.repeat(times))
}

proptest! {
    #![proptest_config(crate::config(64))]

    #[test]
    fn properties_agree_with_a_map(
        first in vec((text(), text()), 0..12),
        more in vec((text(), text()), 0..4),
        (key, value, gone) in (text(), text(), text()),
    ) {
        let mut properties = Properties::from_iter(first.clone());
        let mut expected = BTreeMap::new();
        expected.extend(first);
        properties.extend(more.clone());
        expected.extend(more);
        properties.insert(&key, &value);
        expected.insert(key.clone(), value);
        properties.remove(&gone);
        expected.remove(&gone);

        prop_assert!(properties.iter().eq(expected.iter().map(|(k, v)| (&**k, &**v))));
        prop_assert_eq!(properties.len(), expected.len());
        for key in expected.keys().chain([&key, &gone]) {
            prop_assert_eq!(properties.get(key), expected.get(key).map(String::as_str));
        }
        let json = serde_json::to_string(&properties).unwrap();
        prop_assert_eq!(&json, &serde_json::to_string(&expected).unwrap());
        prop_assert_eq!(serde_json::from_str::<Properties>(&json).unwrap(), properties);
    }
}
