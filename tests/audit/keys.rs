//! A node's own keys in the past.

use serde_json::json;
use streambook::{audit::*, *};

use crate::support::*;

#[test]
fn the_past_has_the_keys_of_its_moment_and_a_diff_shows_what_changed() {
    let store = Store::temporary_with(options()).unwrap();
    let catalog = store.catalog();
    catalog.kv_put("changed", "old").run().unwrap();
    catalog.kv_put("kept", "").run().unwrap();
    let fence = catalog.kv_acquire("leased", [0xff], HOUR).run().unwrap().fence;
    catalog.kv_put("changed", "new").run().unwrap();
    catalog.kv_revoke_lease(fence).run().unwrap();

    let then = store.audit().store_at(at(3)).unwrap().catalog();
    assert_eq!(then.kv_get("changed").unwrap().unwrap().value, b"old");
    assert_eq!(then.kv_get("leased").unwrap().unwrap().lease, Some(fence));

    let changes = store.audit().diff(&TenantName::default(), at(3), Moment::Head).unwrap();
    let changes = changes.collect::<Result<Vec<_>>>().unwrap();
    let expected = json!([
        {"change": "changed", "object": "/kv/changed",
         "before": {"key": "changed", "value": "old", "version": 1},
         "after": {"key": "changed", "value": "new", "version": 4}},
        {"change": "removed", "object": "/kv/leased", "after": null,
         "before": {"key": "leased", "value_base64": "/w==", "version": 3, "lease": 1}},
        {"change": "removed", "object": "/kv-leases/1", "after": null,
         "before": {"fence": 1, "ttl_ms": 3_600_000}},
    ]);
    assert_eq!(json!(changes), expected);
    assert_eq!(serde_json::from_value::<Vec<Change>>(expected).unwrap(), changes);
}
