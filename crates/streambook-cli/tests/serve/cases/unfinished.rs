//! Creates, growths and drops that fail or are overtaken half way.

use streambook::{
    LogId,
    data::{
        Fault, FaultyLogStorage, LogStorage,
        StorageOp::{self, Delete, Fence, Provision},
    },
};

use super::stage::{Stage, each_way_on, logs_of, provisioning};
use crate::wait::wait_until;

fn staged(case: impl Fn(&mut Stage, &FaultyLogStorage)) {
    each_way_on(provisioning, case);
}

/// The logs that `op` was called on, each once, in order.
fn touched(storage: &FaultyLogStorage, op: StorageOp) -> Vec<LogId> {
    let mut logs = storage.calls_of(op);
    logs.sort();
    logs.dedup();
    logs
}

#[test]
fn case_13_an_unfinished_stream_keeps_its_namespace() {
    staged(|stage, storage| {
        storage.fail(Fault::on(Provision));
        storage.fail(Fault::on(Fence));
        stage.run(
            r#"create_namespace {"name":"shop/eu"} -> null
            create_stream {"id":@orders} -> !io
            list_stream_entries {"namespace":"shop/eu"} -> {"/1":null,"/0/state":"creating"}
            drop_namespace {"name":"shop/eu"} -> !namespace_not_empty
            drop_stream {"id":@orders} -> !io
            list_stream_entries {"namespace":"shop/eu"} -> {"/1":null,"/0/state":"deleting"}
            drop_namespace {"name":"shop/eu"} -> !namespace_not_empty"#,
        );
    });
}

#[test]
fn case_23_entries_show_unfinished_streams() {
    staged(|stage, storage| {
        storage.fail(Fault::on(Provision).skip(3));
        storage.fail(Fault::on(Fence).skip(1));
        stage.run(
            r#"create_stream {"id":@baskets,"properties":{"n":"1"}} -> {"/metadata_version":2}
            create_stream {"id":@refunds,"properties":{"n":"3"}} -> {"/metadata_version":2}
            create_stream {"id":@returns} -> ok
            drop_stream {"id":@returns} -> true
            create_stream {"id":@orders,"properties":{"n":"2"}} -> !io
            drop_stream {"id":@refunds} -> !io
            list_stream_entries {"namespace":"shop/eu"} -> [{"identifier":@baskets,"state":"active","properties":{"n":"1"},"metadata_version":2},{"identifier":@orders,"state":"creating","properties":{"n":"2"},"metadata_version":1},{"identifier":@refunds,"state":"deleting","properties":{"n":"3"},"metadata_version":3}]
            list_streams {"namespace":"shop/eu"} -> [@baskets]"#,
        );
    });
}

#[test]
fn case_24_a_failed_create_rolls_nothing_back() {
    staged(|stage, storage| {
        storage.fail(Fault::on(Provision).skip(1));
        stage.run(
            r#"create_stream {"id":@orders,"partitions":2} -> !io
            list_stream_entries {"namespace":"shop/eu"} -> {"/1":null,"/0/state":"creating"}
            stream_exists {"id":@orders} -> false
            load_stream {"id":@orders} -> !no_such_stream"#,
        );
        assert_eq!(storage.calls_of(Delete), []);
    });
}

#[test]
fn case_25_a_repeated_create_adopts_the_newer_request() {
    staged(|stage, storage| {
        storage.fail(Fault::on(Provision).after_effect());
        let stream = stage.run(
            r#"create_stream {"id":@orders,"properties":{"gen":"old"}} -> !io
            create_stream {"id":@orders,"partitions":2,"properties":{"gen":"new"},"materialization":{}} -> ok
            load_stream {"id":@orders} -> {"/layout/log_ids#":2,"/properties":{"gen":"new"},"/materialization":{"connection_overrides":{}}}"#,
        );
        assert_eq!(logs_of(&stream)[0], storage.calls_of(Provision)[0]);
    });
}

#[test]
fn case_26_another_create_does_not_resume() {
    staged(|stage, storage| {
        storage.fail(Fault::on(Provision));
        stage.run(
            r#"create_stream {"id":@orders,"partitions":2} -> !io
            create_stream {"id":@orders,"partitions":1} -> !already_exists
            create_stream {"id":@orders,"partitions":2,"config":{"properties":{"k":"v"}}} -> !already_exists
            create_stream {"id":@orders,"partitions":2,"schema":{"schema_type":"AVRO"}} -> !already_exists
            create_stream {"id":@orders,"partitioning":{"config":{"numPartitions":"2","k":"v"}}} -> !already_exists
            create_stream {"id":@orders,"partitions":2} -> {"/state":"active"}"#,
        );
    });
}

#[test]
fn case_27_an_overtaken_create_finds_the_name_taken() {
    staged(|stage, storage| {
        let first =
            stage.hold(Fault::on(Provision), r#"create_stream {"id":@orders} -> !already_exists"#);
        let logs = logs_of(&stage.run(r#"create_stream {"id":@orders} -> {"/state":"active"}"#));
        first.resume();
        assert_eq!((touched(storage, Provision), touched(storage, Delete)), (logs, vec![]));
        stage.run(r#"append {"id":@orders,"payload":"kept"} -> {"/offset":0}"#);
    });
}

#[test]
fn case_28_a_create_that_loses_to_a_drop_deletes_its_log() {
    staged(|stage, storage| {
        let create = r#"create_stream {"id":@orders} -> !stream_permanently_deleted"#;
        let create = stage.hold(Fault::on(Provision), create);
        stage.run(r#"drop_stream {"id":@orders} -> true"#);
        create.resume();
        let log = stage.key(storage.calls_of(Provision)[0]);
        assert!(storage.state(log).wait().unwrap().is_deleted());
    });
}

/// The check and the first write are one step, so a drop can only come just before or just after.
#[test]
fn case_29_a_create_that_races_a_drop_leaves_no_record() {
    staged(|stage, storage| {
        stage.run(
            r#"drop_stream {"id":@orders} -> false
            create_stream {"id":@orders} -> !stream_permanently_deleted"#,
        );
        assert_eq!(storage.calls(), []);
        let (mut dropper, mut creator) = (stage.caller(), stage.caller());
        for round in 0..20 {
            let id = format!(r#"{{"id":{{"namespace":"shop/eu","name":"s{round}"}}}}"#);
            dropper.send(&format!("drop_stream {id} -> ok"));
            creator.send(&format!("create_stream {id} -> ok"));
            let found_record = dropper.unchecked().unwrap() == true;
            match creator.unchecked() {
                Err(code) if code == "stream_permanently_deleted" => {}
                // The drop came later, and had not finished when the create went on.
                Err(code) => assert_eq!((code.as_str(), found_record), ("no_such_stream", true)),
                Ok(_) => assert!(found_record),
            }
        }
        stage.run(r#"list_stream_entries {"namespace":"shop/eu"} -> []"#);
    });
}

#[test]
fn case_30_a_failed_growth_shows_nothing_and_resumes_on_the_same_logs() {
    staged(|stage, storage| {
        storage.fail(Fault::on(Provision).skip(2));
        let logs = logs_of(&stage.run(r#"create_stream {"id":@orders} -> ok"#));
        let between = stage.run(
            r#"increase_partitions {"id":@orders,"target":3} -> !io
            read {"id":@orders,"partition":1,"offset":0} -> !invalid_argument
            load_stream {"id":@orders} -> ok"#,
        );
        assert_eq!(logs_of(&between), logs);
        let grown = logs_of(&stage.run(r#"increase_partitions {"id":@orders,"target":3} -> ok"#));
        assert_eq!((grown.len(), grown[0]), (3, logs[0]));
        assert_eq!(touched(storage, Provision), grown);
    });
}

#[test]
fn case_31_racing_growths_publish_only_the_larger() {
    staged(|stage, storage| {
        stage.run(r#"create_stream {"id":@orders,"partitions":2} -> ok"#);
        let to_three = stage.hold(
            Fault::on(Provision),
            r#"increase_partitions {"id":@orders,"target":3} -> {"/layout/log_ids#":5}"#,
        );
        let to_five = stage.hold(
            Fault::on(Provision).always(),
            r#"increase_partitions {"id":@orders,"target":5} -> {"/layout/log_ids#":5}"#,
        );
        to_three.pause.resume();
        // The first has its log, finds the target raised, and goes on to provision the rest.
        wait_until("it goes on", || storage.calls_of(Provision).len() > 2 + 1 + 3);
        stage.run(r#"get_layout {"id":@orders} -> {"/log_ids#":2}"#);
        assert_eq!(to_five.resume(), to_three.caller.finish());
    });
}

#[test]
fn case_33_any_growth_completes_a_pending_one() {
    staged(|stage, storage| {
        storage.fail(Fault::on(Provision).skip(2));
        stage.run(
            r#"create_stream {"id":@orders} -> ok
            increase_partitions {"id":@orders,"target":4} -> !io
            increase_partitions {"id":@orders,"target":1} -> {"/layout/log_ids#":4}
            load_stream {"id":@orders} -> {"/partitioning/config/numPartitions":"4"}"#,
        );
    });
}

#[test]
fn case_36_a_growth_keeps_properties_that_changed_meanwhile() {
    staged(|stage, _| {
        stage.run(r#"create_stream {"id":@orders,"partitions":2} -> ok"#);
        let growth = stage.hold(
            Fault::on(Provision),
            r#"increase_partitions {"id":@orders,"target":4} -> {"/layout/log_ids#":4,"/properties":{"c":"3"},"/source_revision":10}"#,
        );
        stage.run(
            r#"replace_stream_properties {"id":@orders,"properties":{"c":"3"},"source_revision":10} -> {"/layout/log_ids#":2}"#,
        );
        growth.resume();
    });
}

/// A load has no steps to pause between, so loads race the replacements instead.
#[test]
fn case_37_a_load_during_a_replacement_describes_one_moment() {
    const LAST: u64 = 50;
    staged(|stage, _| {
        let (mut loader, mut replacer) = (stage.caller(), stage.caller());
        loader.run(
            r#"create_stream {"id":@orders,"properties":{"n":"0"}} -> {"/metadata_version":2}"#,
        );
        for n in 1..=LAST {
            replacer.send(&format!(
                r#"replace_stream_properties {{"id":@orders,"properties":{{"n":"{n}"}},"source_revision":{n}}} -> ok"#
            ));
            loader.send(r#"load_stream {"id":@orders} -> ok"#);
            let stream = loader.unchecked().unwrap();
            let seen = stream["metadata_version"].as_u64().unwrap() - 2;
            assert_eq!(stream["properties"]["n"], seen.to_string());
        }
        replacer.finish();
        loader
            .run(r#"load_stream {"id":@orders} -> {"/properties/n":"50","/metadata_version":52}"#);
    });
}

#[test]
fn case_38_racing_changes_all_take_effect() {
    staged(|stage, _| {
        stage.run(
            r#"create_stream {"id":@orders,"partitions":2,"materialization":{"catalog_ref":"ice"}} -> ok"#,
        );
        let growth = stage
            .hold(Fault::on(Provision), r#"increase_partitions {"id":@orders,"target":5} -> ok"#);
        let mut replacer = stage.caller();
        replacer.send(
            r#"replace_stream_properties {"id":@orders,"properties":{"c":"3"},"source_revision":1} -> ok"#,
        );
        stage.run(r#"clear_stream_materialization {"id":@orders} -> null"#);
        replacer.unchecked().unwrap();
        growth.resume();
        stage.run(
            r#"load_stream {"id":@orders} -> {"/layout/log_ids#":5,"/properties":{"c":"3"},"/materialization":null}"#,
        );
    });
}

#[test]
fn case_46_a_failed_purge_can_be_repeated() {
    staged(|stage, storage| {
        let logs = stage.create_filled(1);
        storage.fail(Fault::on(Delete));
        stage.run(
            r#"drop_stream {"id":@orders} -> true
            drop_stream {"id":@orders,"purge":true} -> !io
            list_stream_entries {"namespace":"shop/eu"} -> []"#,
        );
        assert_eq!(stage.stored_entries(&logs), 1);
        stage.run(r#"drop_stream {"id":@orders,"purge":true} -> false"#);
        assert_eq!(stage.stored_entries(&logs), 0);
    });
}

#[test]
fn case_47_a_plain_drop_finishes_an_interrupted_purge() {
    for (step, finds_record) in [(Fence, true), (Delete, false)] {
        staged(|stage, storage| {
            let logs = stage.create_filled(1);
            storage.fail(Fault::on(step));
            stage.run(r#"drop_stream {"id":@orders,"purge":true} -> !io"#);
            stage.run(&format!(r#"drop_stream {{"id":@orders}} -> {finds_record}"#));
            stage.run(r#"get_tombstone {"id":@orders} -> {"/purge_requested":true}"#);
            assert_eq!(stage.stored_entries(&logs), 0);
        });
    }
}

#[test]
fn case_48_a_failed_fence_leaves_the_stream_deleting() {
    staged(|stage, storage| {
        storage.fail(Fault::on(Fence));
        stage.run(
            r#"create_stream {"id":@orders} -> ok
            drop_stream {"id":@orders} -> !io
            list_stream_entries {"namespace":"shop/eu"} -> {"/1":null,"/0/state":"deleting"}
            stream_exists {"id":@orders} -> false
            append {"id":@orders,"payload":"a"} -> !no_such_stream
            create_stream {"id":@orders} -> !already_exists
            drop_stream {"id":@orders} -> true
            list_stream_entries {"namespace":"shop/eu"} -> []"#,
        );
    });
}

#[test]
fn case_50_a_drop_covers_the_logs_of_a_pending_growth() {
    staged(|stage, storage| {
        stage.run(r#"create_stream {"id":@orders,"partitions":2} -> ok"#);
        let growth = stage.hold(
            Fault::on(Provision).skip(2),
            r#"increase_partitions {"id":@orders,"target":5} -> !stream_permanently_deleted"#,
        );
        let tombstone = stage.run(
            r#"drop_stream {"id":@orders,"purge":true} -> true
            get_tombstone {"id":@orders} -> {"/retired_log_ids#":5}"#,
        );
        for op in [Provision, Fence, Delete] {
            assert_eq!(
                serde_json::json!(touched(storage, op)),
                tombstone["retired_log_ids"],
                "{op:?}"
            );
        }
        growth.resume();
    });
}

#[test]
fn case_51_an_overtaken_drop_succeeds_too() {
    staged(|stage, _| {
        stage.run(r#"create_stream {"id":@orders} -> ok"#);
        let first = stage.hold(Fault::on(Fence), r#"drop_stream {"id":@orders} -> true"#);
        stage.run(r#"drop_stream {"id":@orders} -> true"#);
        let head = stage.store().head().unwrap();
        first.resume();
        assert_eq!(stage.store().head().unwrap(), head);
        stage.run(r#"get_tombstone {"id":@orders} -> {"/retired_log_ids#":1}"#);
    });
}

#[test]
fn case_52_storage_that_cannot_fence_refuses_a_drop() {
    let unfenced = || FaultyLogStorage::default().without_fencing();
    each_way_on(unfenced, |stage, _| {
        let created = stage.run(r#"create_stream {"id":@orders} -> ok"#);
        let loaded = stage.run(
            r#"drop_stream {"id":@orders,"purge":true} -> !unsupported
            get_tombstone {"id":@orders} -> null
            load_stream {"id":@orders} -> ok"#,
        );
        assert_eq!(loaded, created);
    });
}
