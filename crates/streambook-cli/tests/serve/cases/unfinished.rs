//! Creates, growths and drops that fail or are overtaken half way.

use streambook::{
    ErrorCode, LogId, StreamIdentifier,
    data::{
        Fault, FaultyLogStorage,
        StorageOp::{self, Delete, Fence, Provision},
    },
};

use super::harness::{Harness, logs_of, on_external_storage, orders, provisioning};
use crate::wait::{TIMEOUT, wait_until};

fn with_provisioning(case: impl Fn(&mut Harness, &FaultyLogStorage)) {
    on_external_storage(provisioning, case);
}

/// Returns the logs that `op` was called on, sorted and without repeats.
fn logs_touched_by(storage: &FaultyLogStorage, op: StorageOp) -> Vec<LogId> {
    let mut logs = storage.calls_of(op);
    logs.sort();
    logs.dedup();
    logs
}

#[test]
fn an_unfinished_stream_keeps_its_namespace() {
    with_provisioning(|harness, storage| {
        storage.fail(Fault::on(Provision));
        storage.fail(Fault::on(Fence));
        harness.run(
            r##"create_namespace {"name":"shop/eu"} -> null
            create_stream {"id":@orders} -> failed io
            list_stream_entries {"namespace":"shop/eu"} -> {"#":1,"/0/identifier":@orders,"/0/state":"creating"}
            drop_namespace {"name":"shop/eu"} -> refused namespace_not_empty
            drop_stream {"id":@orders} -> failed io
            list_stream_entries {"namespace":"shop/eu"} -> {"#":1,"/0/identifier":@orders,"/0/state":"deleting"}
            drop_namespace {"name":"shop/eu"} -> refused namespace_not_empty"##,
        );
    });
}

#[test]
fn entries_show_unfinished_streams() {
    with_provisioning(|harness, storage| {
        storage.fail(Fault::on(Provision).skip(3));
        storage.fail(Fault::on(Fence).skip(1));
        harness.run(
            r#"create_stream {"id":@baskets,"properties":{"n":"1"}} -> {"/metadata_version":2}
            create_stream {"id":@refunds,"properties":{"n":"3"}} -> {"/metadata_version":2}
            create_stream {"id":@returns} -> ok
            drop_stream {"id":@returns} -> true
            create_stream {"id":@orders,"properties":{"n":"2"}} -> failed io
            drop_stream {"id":@refunds} -> failed io
            list_stream_entries {"namespace":"shop/eu"} -> [{"identifier":@baskets,"state":"active","properties":{"n":"1"},"metadata_version":2},{"identifier":@orders,"state":"creating","properties":{"n":"2"},"metadata_version":1},{"identifier":@refunds,"state":"deleting","properties":{"n":"3"},"metadata_version":3}]
            list_streams {"namespace":"shop/eu"} -> [@baskets]"#,
        );
    });
}

#[test]
fn a_failed_create_rolls_nothing_back() {
    with_provisioning(|harness, storage| {
        storage.fail(Fault::on(Provision).skip(1));
        harness.run(
            r##"create_stream {"id":@orders,"partitions":2} -> failed io
            list_stream_entries {"namespace":"shop/eu"} -> {"#":1,"/0/identifier":@orders,"/0/state":"creating"}
            stream_exists {"id":@orders} -> false
            load_stream {"id":@orders} -> refused no_such_stream"##,
        );
        assert_eq!(storage.calls_of(Delete), []);
    });
}

#[test]
fn a_repeated_create_adopts_the_newer_request() {
    with_provisioning(|harness, storage| {
        storage.fail(Fault::on(Provision).after_effect());
        let stream = harness.run(
            r#"create_stream {"id":@orders,"properties":{"gen":"old"}} -> failed io
            create_stream {"id":@orders,"partitions":2,"properties":{"gen":"new"},"materialization":{}} -> {"/layout/log_ids#":2,"/properties":{"gen":"new"},"/materialization":{"connection_overrides":{}}}
            load_stream {"id":@orders} -> same"#,
        );
        assert_eq!(logs_of(&stream)[0], storage.calls_of(Provision)[0]);
    });
}

#[test]
fn another_create_does_not_resume() {
    with_provisioning(|harness, storage| {
        storage.fail(Fault::on(Provision));
        harness.run(
            r#"create_stream {"id":@orders,"partitions":2} -> failed io
            create_stream {"id":@orders,"partitions":1} -> refused already_exists
            create_stream {"id":@orders,"partitions":2,"config":{"properties":{"k":"v"}}} -> refused already_exists
            create_stream {"id":@orders,"partitions":2,"schema":{"schema_type":"AVRO"}} -> refused already_exists
            create_stream {"id":@orders,"partitioning":{"config":{"numPartitions":"2","k":"v"}}} -> refused already_exists
            create_stream {"id":@orders,"partitions":2} -> {"/state":"active"}"#,
        );
    });
}

#[test]
fn an_overtaken_create_finds_the_name_taken() {
    with_provisioning(|harness, storage| {
        let first = harness.start_and_pause(
            Fault::on(Provision),
            r#"create_stream {"id":@orders} -> failed already_exists"#,
        );
        let logs = logs_of(&harness.run(r#"create_stream {"id":@orders} -> {"/state":"active"}"#));
        first.resume();
        assert_eq!(
            (logs_touched_by(storage, Provision), logs_touched_by(storage, Delete)),
            (logs.clone(), vec![])
        );
        harness.run(r#"append {"id":@orders,"payload":"kept"} -> {"/offset":0}"#);
        let log = harness.catalog().open_log(&orders(), logs[0]).wait().unwrap();
        log.append(1, "kept too").wait().unwrap();
    });
}

#[test]
fn a_create_that_loses_to_a_drop_deletes_its_log() {
    with_provisioning(|harness, storage| {
        let create = r#"create_stream {"id":@orders} -> failed stream_permanently_deleted"#;
        let create = harness.start_and_pause(Fault::on(Provision), create);
        harness.run(r#"drop_stream {"id":@orders} -> true"#);
        create.resume();
        let log = harness.key(storage.calls_of(Provision)[0]);
        assert!(harness.external_storage().state(log).wait().unwrap().is_deleted());
    });
}

/// The check and the first write are one step, so a drop can only come just before or just after.
#[test]
fn a_create_that_races_a_drop_leaves_no_record() {
    with_provisioning(|harness, storage| {
        harness.run(
            r#"drop_stream {"id":@orders} -> false
            create_stream {"id":@orders} -> refused stream_permanently_deleted"#,
        );

        // A create that is submitted right behind a drop may share its sync.
        let catalog = harness.catalog();
        for round in 0..20 {
            let id = StreamIdentifier::new("shop/eu", format!("queued-{round}"));
            let dropping = catalog.drop_stream(&id, false).submit();
            let creating = catalog.create_stream(&id).submit();
            assert_eq!(creating.wait().unwrap_err().code(), ErrorCode::StreamPermanentlyDeleted);
            assert!(!dropping.wait().unwrap().value);
        }
        assert_eq!(storage.calls(), []);

        let mut dropper = harness.caller();
        let mut creator = harness.caller();
        for round in 0..20 {
            let id = format!(r#"{{"id":{{"namespace":"shop/eu","name":"s{round}"}}}}"#);
            dropper.send(&format!("drop_stream {id} -> ok"));
            creator.send(&format!("create_stream {id} -> ok"));
            let found_record = dropper.next_unchecked().unwrap() == true;
            match creator.next_unchecked() {
                Err(code) if code == "stream_permanently_deleted" => {}
                // The drop came later, and had not finished when the create went on.
                Err(code) => assert_eq!((code.as_str(), found_record), ("no_such_stream", true)),
                Ok(_) => assert!(found_record),
            }
        }
        harness.run(r#"list_stream_entries {"namespace":"shop/eu"} -> []"#);
    });
}

#[test]
fn a_failed_growth_shows_nothing_and_resumes_on_the_same_logs() {
    with_provisioning(|harness, storage| {
        storage.fail(Fault::on(Provision).skip(2));
        let logs = logs_of(&harness.run(r#"create_stream {"id":@orders} -> ok"#));
        let between = harness.run(
            r#"increase_partitions {"id":@orders,"target":3} -> failed io
            read {"id":@orders,"partition":1,"offset":0} -> refused invalid_argument
            last_offset {"id":@orders,"partition":1} -> refused invalid_argument
            load_stream {"id":@orders} -> ok"#,
        );
        assert_eq!(logs_of(&between), logs);
        let layout = harness.run(r#"get_layout {"id":@orders} -> ok"#);
        assert_eq!(layout["log_ids"], between["layout"]["log_ids"]);
        let grown = logs_of(&harness.run(r#"increase_partitions {"id":@orders,"target":3} -> ok"#));
        assert_eq!((grown.len(), grown[0]), (3, logs[0]));
        assert_eq!(logs_touched_by(storage, Provision), grown);
    });
}

#[test]
fn racing_growths_publish_only_the_larger() {
    with_provisioning(|harness, storage| {
        harness.run(r#"create_stream {"id":@orders,"partitions":2} -> ok"#);
        let to_three = harness.start_and_pause(
            Fault::on(Provision),
            r#"increase_partitions {"id":@orders,"target":3} -> {"/layout/log_ids#":5}"#,
        );
        let to_five = harness.start_and_pause(
            Fault::on(Provision).always(),
            r#"increase_partitions {"id":@orders,"target":5} -> {"/layout/log_ids#":5}"#,
        );
        to_three.pause.resume();
        // The first growth has its log, finds the target raised, and goes on to provision the rest.
        wait_until("the first growth provisions more logs", || {
            storage.calls_of(Provision).len() > 2 + 1 + 3
        });
        harness.run(r#"get_layout {"id":@orders} -> {"/log_ids#":2}"#);
        let grown = to_five.resume();
        assert_eq!(to_three.caller.finish(), grown);
        assert_eq!(harness.run(r#"load_stream {"id":@orders} -> ok"#), grown);
    });
}

#[test]
fn any_growth_completes_a_pending_one() {
    with_provisioning(|harness, storage| {
        storage.fail(Fault::on(Provision).skip(2));
        harness.run(
            r#"create_stream {"id":@orders} -> ok
            increase_partitions {"id":@orders,"target":4} -> failed io
            increase_partitions {"id":@orders,"target":1} -> {"/layout/log_ids#":4}
            load_stream {"id":@orders} -> {"/partitioning/config/numPartitions":"4"}"#,
        );
        assert_eq!(harness.catalog().load_stream(&orders()).unwrap().partitioning.count(), Ok(4));
    });
}

#[test]
fn a_growth_keeps_properties_that_changed_meanwhile() {
    with_provisioning(|harness, _| {
        harness.run(r#"create_stream {"id":@orders,"partitions":2} -> ok"#);
        let growth = harness.start_and_pause(
            Fault::on(Provision),
            r#"increase_partitions {"id":@orders,"target":4} -> {"/layout/log_ids#":4,"/properties":{"c":"3"},"/source_revision":10}"#,
        );
        harness.run(
            r#"replace_stream_properties {"id":@orders,"properties":{"c":"3"},"source_revision":10} -> {"/layout/log_ids#":2}"#,
        );
        growth.resume();
    });
}

/// A load has no steps to pause between, so loads race the replacements instead.
#[test]
fn a_load_during_a_replacement_describes_one_moment() {
    const LAST: u64 = 50;
    with_provisioning(|harness, _| {
        let mut loader = harness.caller();
        let mut replacer = harness.caller();
        loader.run(
            r#"create_stream {"id":@orders,"properties":{"n":"0"}} -> {"/metadata_version":2}"#,
        );
        for n in 1..=LAST {
            replacer.send(&format!(
                r#"replace_stream_properties {{"id":@orders,"properties":{{"n":"{n}"}},"source_revision":{n}}} -> ok"#
            ));
            loader.send(r#"load_stream {"id":@orders} -> ok"#);
            let stream = loader.next_unchecked().unwrap();
            let seen = stream["metadata_version"].as_u64().unwrap() - 2;
            assert_eq!(stream["properties"]["n"], seen.to_string());
        }
        replacer.finish();
        loader
            .run(r#"load_stream {"id":@orders} -> {"/properties/n":"50","/metadata_version":52}"#);
    });
}

#[test]
fn racing_changes_all_take_effect() {
    with_provisioning(|harness, _| {
        harness.run(
            r#"create_stream {"id":@orders,"partitions":2,"materialization":{"catalog_ref":"ice"}} -> ok"#,
        );
        let growth = harness.start_and_pause(
            Fault::on(Provision),
            r#"increase_partitions {"id":@orders,"target":5} -> ok"#,
        );
        let mut replacer = harness.caller();
        replacer.send(
            r#"replace_stream_properties {"id":@orders,"properties":{"c":"3"},"source_revision":1} -> ok"#,
        );
        harness.run(r#"clear_stream_materialization {"id":@orders} -> null"#);
        replacer.next_unchecked().unwrap();
        growth.resume();
        harness.run(
            r#"load_stream {"id":@orders} -> {"/layout/log_ids#":5,"/properties":{"c":"3"},"/materialization":null}"#,
        );
    });
}

#[test]
fn a_failed_purge_can_be_repeated() {
    with_provisioning(|harness, storage| {
        let logs = harness.create_filled(1);
        storage.fail(Fault::on(Delete));
        harness.run(
            r#"drop_stream {"id":@orders} -> true
            drop_stream {"id":@orders,"purge":true} -> failed io
            list_stream_entries {"namespace":"shop/eu"} -> []"#,
        );
        assert_eq!(harness.stored_entries(&logs), 1);
        harness.run(r#"drop_stream {"id":@orders,"purge":true} -> false"#);
        assert_eq!(harness.stored_entries(&logs), 0);
    });
}

#[test]
fn a_plain_drop_finishes_an_interrupted_purge() {
    for (step, finds_record) in [(Fence, true), (Delete, false)] {
        with_provisioning(|harness, storage| {
            let logs = harness.create_filled(1);
            storage.fail(Fault::on(step));
            harness.run(r#"drop_stream {"id":@orders,"purge":true} -> failed io"#);
            harness.run(&format!(r#"drop_stream {{"id":@orders}} -> {finds_record}"#));
            harness.run(r#"get_tombstone {"id":@orders} -> {"/purge_requested":true}"#);
            assert_eq!(harness.stored_entries(&logs), 0);
        });
    }
}

#[test]
fn a_failed_fence_leaves_the_stream_deleting() {
    with_provisioning(|harness, storage| {
        storage.fail(Fault::on(Fence));
        harness.run(
            r##"create_stream {"id":@orders} -> ok
            drop_stream {"id":@orders} -> failed io
            list_stream_entries {"namespace":"shop/eu"} -> {"#":1,"/0/identifier":@orders,"/0/state":"deleting"}
            stream_exists {"id":@orders} -> false
            append {"id":@orders,"payload":"a"} -> refused no_such_stream
            create_stream {"id":@orders} -> refused already_exists
            drop_stream {"id":@orders} -> true
            list_stream_entries {"namespace":"shop/eu"} -> []"##,
        );
    });
}

#[test]
fn a_drop_covers_the_logs_of_a_pending_growth() {
    with_provisioning(|harness, storage| {
        harness.run(r#"create_stream {"id":@orders,"partitions":2} -> ok"#);
        let growth = harness.start_and_pause(
            Fault::on(Provision).skip(2),
            r#"increase_partitions {"id":@orders,"target":5} -> failed stream_permanently_deleted"#,
        );
        let tombstone = harness.run(
            r#"drop_stream {"id":@orders,"purge":true} -> true
            get_tombstone {"id":@orders} -> {"/retired_log_ids#":5}"#,
        );
        for op in [Provision, Fence, Delete] {
            assert_eq!(
                serde_json::json!(logs_touched_by(storage, op)),
                tombstone["retired_log_ids"],
                "{op:?}"
            );
        }
        growth.resume();
    });
}

#[test]
fn an_overtaken_drop_succeeds_too() {
    with_provisioning(|harness, storage| {
        let catalog = harness.catalog();
        harness.run(r#"create_stream {"id":@orders} -> ok"#);
        let first =
            harness.start_and_pause(Fault::on(Fence), r#"drop_stream {"id":@orders} -> true"#);
        // An answer to a step has no index, so the library makes a second drop that is overtaken.
        let second_pause = storage.pause(Fault::on(Fence));
        let second = harness.catalog_to_pause().drop_stream(&orders(), false).submit();
        second_pause.reached(TIMEOUT).wait().unwrap();

        harness.run(r#"drop_stream {"id":@orders} -> true"#);
        let tombstone = catalog.get_tombstone(&orders()).unwrap().unwrap();
        let head = harness.store().head().unwrap();
        first.resume();
        second_pause.resume();
        let second = second.wait().unwrap();
        assert!(second.value);
        assert!(second.index >= tombstone.index, "its index must show the drop as finished");
        assert_eq!(catalog.get_tombstone(&orders()).unwrap(), Some(tombstone));
        assert_eq!(harness.store().head().unwrap(), head);
        harness.run(r#"get_tombstone {"id":@orders} -> {"/retired_log_ids#":1}"#);
    });
}

#[test]
fn storage_that_cannot_fence_refuses_a_drop() {
    let unfenced = || FaultyLogStorage::default().without_fencing();
    on_external_storage(unfenced, |harness, _| {
        let created = harness.run(r#"create_stream {"id":@orders} -> ok"#);
        let loaded = harness.run(
            r#"drop_stream {"id":@orders,"purge":true} -> refused unsupported
            get_tombstone {"id":@orders} -> null
            append {"id":@orders,"payload":"a"} -> refused unsupported
            load_stream {"id":@orders} -> ok"#,
        );
        assert_eq!(loaded, created);
    });
}
