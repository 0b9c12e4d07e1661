//! Raising the format of a cluster.

use std::fs;

use streambook::*;

use crate::support::*;

fn is_raised(nodes: &TestCluster, node: u64) -> bool {
    let manifest = fs::read_to_string(nodes.dir(node).join("store.json")).unwrap();
    manifest.contains(r#""format": 2"#)
}

#[test]
fn an_upgrade_needs_every_member_and_reaches_those_that_join_later() {
    let nodes = TestCluster::new();
    let founder = Store::open_with(nodes.dir(1), nodes.options.clone().with_format(Format::V1));
    founder.unwrap().catalog().create_stream(id("old")).run().unwrap();
    let mut nodes = nodes.formed();
    let [_, follower, away] = nodes.roles();
    let catalog = nodes.catalog(follower);
    let put = || write_with_retries(|| catalog.kv_put("a", "1"));

    nodes.stop(away);
    let refusal = catalog.store().upgrade().run().unwrap_err();
    assert_eq!(refusal.code(), ErrorCode::Unavailable);
    assert!(refusal.to_string().contains("every member"), "{refusal}");
    nodes.start(away);
    assert!(with_retries(|| catalog.store().upgrade().dry_run().run()).unwrap());
    assert_eq!(code(put()), ErrorCode::UpgradeRequired);
    assert!(!(1..=3).any(|node| is_raised(&nodes, node)));

    assert!(write_with_retries(|| catalog.store().upgrade()).unwrap().value);
    assert!((1..=3).all(|node| is_raised(&nodes, node)));
    put().unwrap();
    nodes.wipe(away);
    assert!(!with_retries(|| catalog.store().upgrade().run()).unwrap());
    nodes.start(away);
    nodes.assert_agreement(&[1, 2, 3]);
    assert!(is_raised(&nodes, away));
    assert!(with_retries(|| nodes.catalog(away).kv_get("a")).unwrap().is_some());
}
