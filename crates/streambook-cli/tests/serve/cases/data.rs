//! The cases about tenants, stored bytes and open handles.

use std::path::Path;

use serde_json::json;
use streambook::{
    ErrorCode,
    data::{Fault, FaultyLogStorage, Offset, RoutingKey, StorageOp::State},
};

use super::harness::{
    EVERY_WAY, NOW, WAYS_WITH_A_NODE, Way, logs_of, on_built_in_storage, on_each_storage,
    on_external_storage, orders, provisioning,
};
use crate::{support::column, wait::eventually};

#[test]
fn a_catalog_has_the_name_it_was_initialized_with() {
    on_each_storage(&EVERY_WAY, |harness| {
        let main = "main".parse().unwrap();
        let name = if harness.way == Way::Library {
            json!(harness.store().initialize(&main).unwrap().name())
        } else {
            harness.sandbox.ok(&harness.command_line("tenant create main"));
            harness.sandbox.json(&harness.command_line("tenant list"))[1]["name"].take()
        };
        assert_eq!(name, "main");
        harness.tenant = main;
        harness.run("list_namespaces {} -> []");
    });
}

#[test]
fn the_namespace_of_a_stream_is_listed_as_unrecorded() {
    on_each_storage(&EVERY_WAY, |harness| {
        harness.run(r#"create_stream {"id":@orders} -> ok"#);
        let names = if harness.way == Way::Library {
            json!(harness.catalog().list_unrecorded_namespaces().unwrap().into_vec().unwrap())
        } else {
            let command = harness.command_line("namespace list --unrecorded");
            column(&harness.sandbox.json(&command), "/name")
        };
        assert_eq!(names, json!(["shop/eu"]));
    });
}

#[test]
fn a_purge_deletes_the_data_and_its_tombstone_is_outside_the_namespace() {
    on_each_storage(&EVERY_WAY, |harness| {
        let logs = harness.create_filled(2);
        assert_eq!(harness.stored_entries(&logs), 2);
        harness.run(r#"drop_stream {"id":@orders,"purge":true} -> true"#);
        assert_eq!(harness.stored_entries(&logs), 0);
        let paths = if harness.way == Way::Library {
            let paths = harness.store().paths();
            let tombstone = paths.stream_tombstone_path(&orders());
            assert!(!tombstone.starts_with(&paths.stream_config_prefix("shop/eu")));
            json!([tombstone])
        } else {
            column(&harness.sandbox.json(&harness.command_line("ls -R")), "/path")
        };
        assert!(!paths[0].as_str().unwrap().starts_with("/admin/streams/shop/eu/"), "{paths}");
        harness.record(paths.to_string());
    });
}

#[test]
fn a_plain_drop_keeps_the_data_until_a_purge() {
    on_each_storage(&EVERY_WAY, |harness| {
        let logs = harness.create_filled(1);
        let tombstone = harness.run(
            r#"drop_stream {"id":@orders} -> true
            get_tombstone {"id":@orders} -> {"/purge_requested":false}"#,
        );
        assert_eq!(tombstone["retired_log_ids"], json!(logs));
        // With `Way::Dir` the binary goes by the system's clock.
        if harness.way != Way::Dir {
            assert_eq!(
                harness.catalog().get_tombstone(&orders()).unwrap().unwrap().deleted_at,
                NOW
            );
        }
        assert_eq!(harness.stored_entries(&logs), 1);
        harness.run(r#"drop_stream {"id":@orders,"purge":true} -> false"#);
        assert_eq!(harness.stored_entries(&logs), 0);
        // Every deletion is confirmed in the log.
        let head = harness.while_closed(|harness| harness.sandbox.head());
        harness.run(r#"drop_stream {"id":@orders,"purge":true} -> false"#);
        assert_eq!(harness.while_closed(|harness| harness.sandbox.head()), head);
    });
}

#[test]
fn only_a_live_streams_own_logs_open() {
    on_each_storage(&EVERY_WAY, |harness| {
        let mut caller = harness.caller();
        let logs = logs_of(&caller.run(r#"create_stream {"id":@orders,"partitions":4} -> ok"#));
        let [first, own] = [logs[0], logs[1]];
        assert_ne!(first, own);
        let foreign = logs_of(&caller.run(r#"create_stream {"id":@baskets} -> ok"#))[0];
        caller.run(&format!(
            r#"last_offset {{"id":@orders,"partition":0}} -> {{"/log_id":{first}}}
            last_offset {{"id":@orders,"partition":1}} -> {{"/log_id":{own}}}
            last_offset {{"id":@orders,"log_id":{own}}} -> {{"/log_id":{own}}}
            last_offset {{"id":@orders,"partition":4}} -> refused invalid_argument
            last_offset {{"id":@orders,"partition":-1}} -> refused invalid_argument
            last_offset {{"id":@orders,"log_id":{foreign}}} -> refused invalid_argument
            drop_stream {{"id":@orders}} -> true
            last_offset {{"id":@orders,"log_id":{own}}} -> refused stream_permanently_deleted"#
        ));
    });
}

#[test]
fn a_drop_fences_open_handles_without_waiting_for_them() {
    on_each_storage(&WAYS_WITH_A_NODE, |harness| {
        let mut writer = harness.caller();
        let logs = logs_of(&writer.run(r#"create_stream {"id":@orders} -> ok"#));
        writer.run(r#"append {"id":@orders,"payload":"kept"} -> ok"#);
        let log = harness.catalog().open_partition(&orders(), 0).wait().unwrap();
        harness.run(
            r#"drop_stream {"id":@orders} -> true
            last_offset {"id":@orders,"partition":0} -> refused stream_permanently_deleted
            append {"id":@orders,"payload":"new"} -> refused stream_permanently_deleted"#,
        );
        writer.run(r#"append {"id":@orders,"payload":"late"} -> refused log_fenced"#);
        writer.finish();
        assert_eq!(log.append(1, "late").wait().unwrap_err().code(), ErrorCode::LogFenced);
        assert_eq!(log.read_entry(Offset::ZERO).wait().unwrap().unwrap().payload, "kept");
        log.close().wait().unwrap();
        assert_eq!(harness.stored_entries(&logs), 1);
    });
}

/// Overwrites each row of the `materialization` projection that contains `marker`.
fn corrupt(store: &Path, marker: &str) {
    let path = store.join("derived");
    let options = rocksdb::Options::default();
    let families = rocksdb::DB::list_cf(&options, &path).unwrap();
    let db = rocksdb::DB::open_cf(&options, &path, families).unwrap();
    let family = db.cf_handle("materialization@1").unwrap();
    for (key, row) in db.iterator_cf(&family, rocksdb::IteratorMode::Start).map(Result::unwrap) {
        if String::from_utf8_lossy(&row).contains(marker) {
            db.put_cf(&family, key, [0xFF; 3]).unwrap();
        }
    }
}

#[test]
fn a_corrupt_record_fails_resolution_until_a_rebuild() {
    for marker in ["in-the-policy", "in-the-table-catalog"] {
        on_built_in_storage(&EVERY_WAY, |harness| {
            harness.run(
                r#"register_table_catalog {"catalog":{"name":"ice","type":"iceberg","properties":{"k":"in-the-table-catalog"}}} -> null
                create_namespace {"name":"shop/eu","materialization":{"catalog_ref":"ice","primary_key":["in-the-policy"]}} -> null
                create_stream {"id":@orders} -> ok
                resolve_materialization {"id":@orders} -> {"/catalog/name":"ice"}"#,
            );
            harness.while_closed(|harness| corrupt(&harness.sandbox.path("store"), marker));
            harness.run(r#"resolve_materialization {"id":@orders} -> failed damaged"#);
            if harness.way == Way::Library {
                harness.store().rebuild().run().unwrap();
            } else {
                harness.sandbox.ok(&harness.command_line("rebuild"));
            }
            harness.run(r#"resolve_materialization {"id":@orders} -> {"/catalog/name":"ice"}"#);
        });
    }
}

#[test]
fn an_open_survives_a_replacement_and_a_growth() {
    on_external_storage(provisioning, |harness, _| {
        let logs = logs_of(&harness.run(r#"create_stream {"id":@orders,"partitions":2} -> ok"#));
        let open = harness.start_and_pause(
            Fault::on(State),
            r#"trim {"id":@orders,"partition":1,"before":1} -> ok"#,
        );
        harness.run(
            r#"replace_stream_properties {"id":@orders,"properties":{"c":"3"},"source_revision":1} -> ok
            increase_partitions {"id":@orders,"target":4} -> ok"#,
        );
        assert_eq!(open.resume()["log_id"], json!(logs[1]));
    });
}

#[test]
fn writes_are_routed_by_index_or_in_turn() {
    on_each_storage(&EVERY_WAY, |harness| {
        let mut caller = harness.caller();
        let logs = logs_of(&caller.run(r#"create_stream {"id":@orders,"partitions":3} -> ok"#));
        caller.run(
            r#"append {"id":@orders,"partition":5,"payload":"a"} -> refused invalid_argument"#,
        );
        let routes = ["0", "1", "2"].into_iter().chain(["null"; 6]);
        for (partition, log) in routes.zip(logs.iter().cycle()) {
            caller.run(&format!(
                r#"append {{"id":@orders,"partition":{partition},"payload":"a"}} -> {{"/log_id":{log}}}"#
            ));
        }
    });
}

/// The node closes its own store, while a caller keeps a writer open.
#[test]
fn closing_waits_for_an_open_writer() {
    on_each_storage(&WAYS_WITH_A_NODE, |harness| {
        let mut writer = harness.caller();
        writer.run(
            r#"create_stream {"id":@orders} -> ok
            append {"id":@orders,"payload":"a"} -> {"/offset":0}"#,
        );
        assert_eq!(harness.store().close().unwrap_err().code(), ErrorCode::TimedOut);
        harness.run(r#"read {"id":@orders,"partition":0,"offset":0} -> failed closed"#);
        writer.run(r#"append {"id":@orders,"payload":"b"} -> {"/offset":1}"#);
        writer.finish();
        eventually(|| harness.store().close());
    });
}

/// Only the library can keep a log or a reader open.
#[test]
fn closing_waits_for_an_open_log_and_an_open_reader() {
    on_each_storage(&[Way::Library], |harness| {
        harness.run(r#"create_stream {"id":@orders} -> ok"#);
        let catalog = harness.catalog();
        let log = catalog.open_partition(&orders(), 0).wait().unwrap();
        let reader = catalog.open_reader(&orders()).wait().unwrap();
        assert_eq!(harness.store().close().unwrap_err().code(), ErrorCode::TimedOut);
        assert_eq!(catalog.open_reader(&orders()).wait().unwrap_err().code(), ErrorCode::Closed);
        log.append(1, "nothing was released").wait().unwrap();
        log.close().wait().unwrap();
        assert_eq!(harness.store().close().unwrap_err().code(), ErrorCode::TimedOut);
        reader.close().wait().unwrap();
        eventually(|| harness.store().close());
    });
}

/// The steps of `lifecycle.txt` append through a writer, and only the library has a log's handle.
#[test]
fn appends_through_a_log_count_records_and_go_on_after_a_trim() {
    on_each_storage(&[Way::Library], |harness| {
        harness.run(r#"create_stream {"id":@orders} -> ok"#);
        let log = harness.catalog().open_partition(&orders(), 0).wait().unwrap();
        let append = |records| log.append(records, "payload").wait().unwrap().offset.get();
        assert_eq!([append(3), append(2), append(1)], [0, 3, 5]);
        harness.run(r#"trim {"id":@orders,"partition":0,"before":100} -> {"/trim_mark":5}"#);
        assert_eq!(append(1), 6);
    });
}

#[test]
fn a_writer_that_fails_to_open_holds_nothing() {
    on_external_storage(FaultyLogStorage::default, |harness, storage| {
        let mut writer = harness.caller();
        let logs = logs_of(&writer.run(r#"create_stream {"id":@orders,"partitions":2} -> ok"#));
        storage.fail(Fault::on(State).for_log(logs[1]));
        writer.run(r#"append {"id":@orders,"partition":0,"payload":"a"} -> failed io"#);
        eventually(|| harness.store().close());
        writer.finish();
    });
}

/// A batch names streams and not writers, so it must replace its own writer when a stream grows.
#[test]
fn a_writer_keeps_the_layout_it_was_opened_with() {
    on_each_storage(&WAYS_WITH_A_NODE, |harness| {
        let mut caller = harness.caller();
        caller.run(
            r#"create_stream {"id":@orders} -> ok
            append {"id":@orders,"partition":0,"payload":"a"} -> {"/offset":0}"#,
        );
        let old = harness.catalog().open_writer(&orders()).wait().unwrap();
        harness.run(r#"increase_partitions {"id":@orders,"target":2} -> ok"#);
        let refusal = old.write(RoutingKey::Partition(1), 1, "b").wait().unwrap_err();
        assert_eq!(refusal.code(), ErrorCode::InvalidArgument);
        caller.run(r#"append {"id":@orders,"partition":1,"payload":"b"} -> {"/offset":0}"#);
    });
}
