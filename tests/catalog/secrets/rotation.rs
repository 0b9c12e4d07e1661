//! Rotating a table catalog's connection.

use streambook::*;

use super::SECRET;
use crate::support::*;

#[test]
fn each_rotation_is_one_entry_and_at_no_index_does_a_stream_lack_its_table() -> Outcome {
    let rig = Rig::built_in()?;
    let inline = Properties::from([("password", SECRET), ("token", SECRET)]);
    rig.register_table_catalog(lake().with_connection(inline.clone())).run()?;
    rig.create_stream(new_clicks(1).with_materialization(to_lake())).run()?;
    rig.store().refuse_inline_secrets().run()?;
    let first = rig.head();

    let update = || TableCatalogUpdate::new("lake");
    for rotation in [
        update().with_connection([("password", "env:OLD")]),
        update().with_connection([("password", "file:/run/secrets/new")]),
        update().with_remove_connection(["token".to_owned()]),
    ] {
        assert_eq!(rig.update_table_catalog(rotation).submit().wait()?.warnings, []);
    }

    let connections: [Properties; 4] = [
        inline,
        [("password", "env:OLD"), ("token", SECRET)].into(),
        [("password", "file:/run/secrets/new"), ("token", SECRET)].into(),
        [("password", "file:/run/secrets/new")].into(),
    ];
    assert_eq!(rig.head(), first + 3);
    for (index, connection) in (first..).zip(connections) {
        let past = rig.store().audit().store_at(LogIndex::new(index))?;
        let table = past.catalog().resolve_materialization(&clicks())?.unwrap();
        assert_eq!(table.table_identifier, TableIdentifier::new(NAMESPACE, "clicks"));
        assert_eq!(table.catalog.connection, connection);
    }
    let mut policies = envelopes(&rig, Family::Policies)?;
    policies.retain(|it| it.index.get() > first);
    let kinds = Vec::from_iter(policies.iter().map(|it| it.kind));
    assert_eq!(kinds, [EventKind::TableCatalogRegistered; 3]);
    Ok(())
}
