//! Logical names that one stream has exclusively.

use streambook::{data::*, *};

use crate::support::*;

const TAKEN: ErrorCode = ErrorCode::AlreadyExists;

fn named(name: &str, logical_name: &str) -> NewStream {
    NewStream::new(id(name)).with_properties([(LOGICAL_NAME_PROPERTY, logical_name)])
}

fn topic(name: &str) -> NewStream {
    named(name, "orders").with_exclusive_logical_name(true)
}

#[test]
fn a_topic_can_be_made_again_but_never_exists_twice() -> Outcome {
    on_each_storage(|rig| {
        assert!(rig.create_stream(topic("orders-1")).run()?.exclusive_logical_name);
        rig.reopen()?;
        for rival in [topic("orders-2"), named("orders-2", "orders"), id("orders").into()] {
            assert_eq!(rig.refusal(rig.create_stream(rival)), TAKEN);
        }
        rig.create_stream(StreamIdentifier::new("elsewhere", "orders")).run()?;

        let drop = rig.drop_stream(&id("orders-1"), false).into_step()?;
        rig.atomically([drop, rig.create_stream(topic("orders-2")).into_step()?]).run()?;
        assert_eq!(rig.find_streams_by_logical_name(NAMESPACE, "orders")?, [id("orders-2")]);
        assert_eq!(rig.refusal(rig.create_stream(named("orders-3", "orders"))), TAKEN);
        assert_eq!(rig.store().audit().verify(&[]).findings, []);
        Ok(())
    })
}

#[test]
fn a_name_that_a_stream_shares_cannot_be_had_exclusively() -> Outcome {
    for holder in [named("old", "orders"), id("orders").into()] {
        let rig = Rig::built_in()?;
        rig.create_stream(holder).run()?;
        assert_eq!(rig.refusal(rig.create_stream(topic("new"))), TAKEN);
    }
    Ok(())
}

#[test]
fn no_change_of_properties_gives_up_or_takes_an_exclusive_name() -> Outcome {
    let rig = Rig::built_in()?;
    rig.create_stream(topic("orders-1")).run()?;
    rig.create_stream(clicks()).run()?;
    let set = |stream, key, value| rig.replace_stream_properties(&id(stream), [(key, value)], 1);
    assert_eq!(rig.refusal(set("orders-1", LOGICAL_NAME_PROPERTY, "sales")), TAKEN);
    assert_eq!(rig.refusal(set("orders-1", "retention", "7d")), TAKEN);
    assert_eq!(rig.refusal(set("clicks", KAFKA_TOPIC_PROPERTY, "orders")), TAKEN);
    assert_eq!(set("orders-1", KAFKA_TOPIC_PROPERTY, "orders").run()?.logical_name(), "orders");
    Ok(())
}

#[test]
fn a_stream_that_is_still_being_created_holds_its_name() -> Outcome {
    for (first, second) in [(topic("a"), named("b", "orders")), (named("a", "orders"), topic("b"))]
    {
        let (rig, storage) = Rig::staged()?;
        interrupt(&storage, Fault::on(StorageOp::Provision), rig.create_stream(first));
        assert_eq!(rig.find_streams_by_logical_name(NAMESPACE, "orders")?, []);
        assert_eq!(rig.refusal(rig.create_stream(second)), TAKEN);
    }
    Ok(())
}
