//! The cases about tenants, stored bytes and open handles.

use std::path::Path;

use serde_json::json;
use streambook::{
    ErrorCode,
    data::{Fault, FaultyLogStorage, Offset, RoutingKey, StorageOp::State},
};

use super::stage::{
    BESIDE_A_NODE, EVERY_WAY, Way, each_way, each_way_on, logs_of, orders, provisioning,
};
use crate::{support::column, wait::eventually};

#[test]
fn case_01_a_catalog_has_the_name_it_was_initialized_with() {
    each_way(&EVERY_WAY, |stage| {
        let main = "main".parse().unwrap();
        let name = if stage.way == Way::Library {
            json!(stage.store().initialize(&main).unwrap().name())
        } else {
            stage.sandbox.ok(&stage.line("tenant create main"));
            stage.sandbox.json(&stage.line("tenant list"))[1]["name"].take()
        };
        assert_eq!(name, "main");
        stage.tenant = main;
        stage.run("list_namespaces {} -> []");
    });
}

#[test]
fn case_39_a_purge_deletes_the_data_and_its_tombstone_lies_apart() {
    each_way(&EVERY_WAY, |stage| {
        let logs = stage.create_filled(2);
        assert_eq!(stage.stored_entries(&logs), 2);
        stage.run(r#"drop_stream {"id":@orders,"purge":true} -> true"#);
        assert_eq!(stage.stored_entries(&logs), 0);
        let paths = if stage.way == Way::Library {
            json!([stage.store().paths().stream_tombstone_path(&orders())])
        } else {
            column(&stage.sandbox.json(&stage.line("ls -R")), "/path")
        };
        assert!(!paths[0].as_str().unwrap().starts_with("/admin/streams/shop/eu/"), "{paths}");
        stage.note(paths.to_string());
    });
}

#[test]
fn case_40_and_45_a_plain_drop_keeps_the_data_until_a_purge() {
    each_way(&EVERY_WAY, |stage| {
        let logs = stage.create_filled(1);
        let tombstone = stage.run(
            r#"drop_stream {"id":@orders} -> true
            get_tombstone {"id":@orders} -> {"/purge_requested":false}"#,
        );
        assert_eq!(tombstone["retired_log_ids"], json!(logs));
        assert_eq!(stage.stored_entries(&logs), 1);
        stage.run(r#"drop_stream {"id":@orders,"purge":true} -> false"#);
        assert_eq!(stage.stored_entries(&logs), 0);
        // Every deletion is confirmed in the log.
        let head = stage.while_closed(|stage| stage.sandbox.head());
        stage.run(r#"drop_stream {"id":@orders,"purge":true} -> false"#);
        assert_eq!(stage.while_closed(|stage| stage.sandbox.head()), head);
    });
}

#[test]
fn case_42_and_57_only_a_live_streams_own_logs_open() {
    each_way(&EVERY_WAY, |stage| {
        let mut caller = stage.caller();
        let own = logs_of(&caller.run(r#"create_stream {"id":@orders,"partitions":4} -> ok"#))[1];
        let foreign = logs_of(&caller.run(r#"create_stream {"id":@baskets} -> ok"#))[0];
        caller.run(&format!(
            r#"last_offset {{"id":@orders,"partition":1}} -> {{"/log_id":{own}}}
            last_offset {{"id":@orders,"log_id":{own}}} -> {{"/log_id":{own}}}
            last_offset {{"id":@orders,"partition":4}} -> !invalid_argument
            last_offset {{"id":@orders,"partition":-1}} -> !invalid_argument
            last_offset {{"id":@orders,"log_id":{foreign}}} -> !invalid_argument
            drop_stream {{"id":@orders}} -> true
            last_offset {{"id":@orders,"log_id":{own}}} -> !stream_permanently_deleted"#
        ));
    });
}

#[test]
fn case_49_a_drop_fences_open_handles_without_waiting_for_them() {
    each_way(&BESIDE_A_NODE, |stage| {
        let mut writer = stage.caller();
        let logs = logs_of(&writer.run(r#"create_stream {"id":@orders} -> ok"#));
        writer.run(r#"append {"id":@orders,"payload":"kept"} -> ok"#);
        let log = stage.catalog().open_partition(&orders(), 0).wait().unwrap();
        stage.run(
            r#"drop_stream {"id":@orders} -> true
            append {"id":@orders,"payload":"new"} -> !stream_permanently_deleted"#,
        );
        writer.run(r#"append {"id":@orders,"payload":"late"} -> !log_fenced"#);
        writer.finish();
        assert_eq!(log.read_entry(Offset::ZERO).wait().unwrap().unwrap().payload, "kept");
        drop(log);
        assert_eq!(stage.stored_entries(&logs), 1);
    });
}

/// Overwrites the rows that resolution reads, and that hold `victim`.
fn corrupt(store: &Path, victim: &str) {
    let (path, options) = (store.join("derived"), rocksdb::Options::default());
    let families = rocksdb::DB::list_cf(&options, &path).unwrap();
    let db = rocksdb::DB::open_cf(&options, &path, families).unwrap();
    let family = db.cf_handle("materialization@1").unwrap();
    for (key, row) in db.iterator_cf(&family, rocksdb::IteratorMode::Start).map(Result::unwrap) {
        if String::from_utf8_lossy(&row).contains(victim) {
            db.put_cf(&family, key, [0xFF; 3]).unwrap();
        }
    }
}

#[test]
fn case_56_a_corrupt_record_is_a_failure_and_not_nothing() {
    for victim in ["in-the-policy", "in-the-table-catalog"] {
        each_way(&EVERY_WAY, |stage| {
            stage.run(
                r#"register_table_catalog {"catalog":{"name":"ice","type":"iceberg","properties":{"k":"in-the-table-catalog"}}} -> null
                create_namespace {"name":"shop/eu","materialization":{"catalog_ref":"ice","primary_key":["in-the-policy"]}} -> null
                create_stream {"id":@orders} -> ok
                resolve_materialization {"id":@orders} -> {"/catalog/name":"ice"}"#,
            );
            stage.while_closed(|stage| corrupt(&stage.sandbox.path("store"), victim));
            stage.run(r#"resolve_materialization {"id":@orders} -> !damaged"#);
        });
    }
}

#[test]
fn case_58_an_open_survives_a_replacement_and_a_growth() {
    each_way_on(provisioning, |stage, _| {
        let logs = logs_of(&stage.run(r#"create_stream {"id":@orders,"partitions":2} -> ok"#));
        let open =
            stage.hold(Fault::on(State), r#"last_offset {"id":@orders,"partition":1} -> ok"#);
        stage.run(
            r#"replace_stream_properties {"id":@orders,"properties":{"c":"3"},"source_revision":1} -> ok
            increase_partitions {"id":@orders,"target":4} -> ok"#,
        );
        assert_eq!(open.resume()["log_id"], json!(logs[1]));
    });
}

#[test]
fn case_59_writes_are_routed_by_index_or_in_turn() {
    each_way(&EVERY_WAY, |stage| {
        let mut caller = stage.caller();
        let logs = logs_of(&caller.run(r#"create_stream {"id":@orders,"partitions":3} -> ok"#));
        caller.run(r#"append {"id":@orders,"partition":5,"payload":"a"} -> !invalid_argument"#);
        let routes = ["0", "1", "2"].into_iter().chain(["null"; 6]);
        for (partition, log) in routes.zip(logs.iter().cycle()) {
            caller.run(&format!(
                r#"append {{"id":@orders,"partition":{partition},"payload":"a"}} -> {{"/log_id":{log}}}"#
            ));
        }
    });
}

/// The node closes its own store. The handle is the writer that a caller keeps.
#[test]
fn case_60_closing_waits_for_open_handles() {
    each_way(&BESIDE_A_NODE, |stage| {
        let mut writer = stage.caller();
        writer.run(
            r#"create_stream {"id":@orders} -> ok
            append {"id":@orders,"payload":"a"} -> {"/offset":0}"#,
        );
        assert_eq!(stage.store().close().unwrap_err().code(), ErrorCode::TimedOut);
        stage.run(r#"read {"id":@orders,"partition":0,"offset":0} -> !closed"#);
        writer.run(r#"append {"id":@orders,"payload":"b"} -> {"/offset":1}"#);
        writer.finish();
        eventually(|| stage.store().close());
    });
}

#[test]
fn case_61_a_writer_that_fails_to_open_holds_nothing() {
    each_way_on(FaultyLogStorage::default, |stage, storage| {
        let mut writer = stage.caller();
        let logs = logs_of(&writer.run(r#"create_stream {"id":@orders,"partitions":2} -> ok"#));
        storage.fail(Fault::on(State).for_log(logs[1]));
        writer.run(r#"append {"id":@orders,"partition":0,"payload":"a"} -> !io"#);
        eventually(|| stage.store().close());
        writer.finish();
    });
}

/// A batch names streams and not writers, so it must not show that its own is out of date.
#[test]
fn case_64_a_writer_keeps_the_layout_it_was_opened_with() {
    each_way(&BESIDE_A_NODE, |stage| {
        let mut caller = stage.caller();
        caller.run(
            r#"create_stream {"id":@orders} -> ok
            append {"id":@orders,"partition":0,"payload":"a"} -> {"/offset":0}"#,
        );
        let old = stage.catalog().open_writer(&orders()).wait().unwrap();
        stage.run(r#"increase_partitions {"id":@orders,"target":2} -> ok"#);
        let refusal = old.write(RoutingKey::Partition(1), 1, "b").wait().unwrap_err();
        assert_eq!(refusal.code(), ErrorCode::InvalidArgument);
        caller.run(r#"append {"id":@orders,"partition":1,"payload":"b"} -> {"/offset":0}"#);
    });
}
