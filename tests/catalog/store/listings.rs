//! Listings: their bounds, their pages, and what they show while the catalog changes.

use streambook::{ErrorCode::*, *};

use crate::support::*;

fn create_all(rig: &Rig, ids: &[StreamIdentifier]) -> Result<()> {
    let pending: Vec<_> = ids.iter().map(|id| rig.create_stream(id).submit()).collect();
    for write in pending {
        write.wait()?;
    }
    Ok(())
}

#[test]
fn a_namespace_does_not_bleed_into_those_that_it_prefixes() -> Outcome {
    let rig = Rig::built_in()?;
    let namespaces = ["a", "a\0", "a/b", "ab"];
    let of = |namespace| StreamIdentifier::new(namespace, "s");
    for namespace in namespaces {
        rig.create_namespace(namespace).run()?;
        rig.create_stream(of(namespace)).run()?;
    }
    for namespace in namespaces {
        assert_eq!(rig.list_streams(namespace)?.into_vec()?, [of(namespace)]);
        assert_eq!(rig.find_streams_by_logical_name(namespace, "s")?, [of(namespace)]);
        assert_eq!(rig.list_tombstones(Some(namespace))?.into_vec()?, []);
        rig.drop_stream(&of(namespace), true).run()?;
        assert!(rig.drop_namespace(namespace).run()?, "{namespace:?} is empty");
    }
    assert_eq!(rig.list_tombstones(Some("a"))?.into_vec()?.len(), 1);
    assert_eq!(rig.list_tombstones(None)?.into_vec()?.len(), 4);
    Ok(())
}

#[test]
fn a_prefix_filters_by_name() -> Outcome {
    let rig = Rig::built_in()?;
    create_all(&rig, &["car", "cart", "carts", "cat"].map(id))?;
    let starting_with = |prefix| rig.list_streams(NAMESPACE)?.starting_with(prefix).into_vec();
    assert_eq!(starting_with("cart")?, [id("cart"), id("carts")]);
    assert_eq!(starting_with("d")?, []);
    Ok(())
}

#[test]
fn pages_give_each_untouched_stream_once_while_others_change() -> Outcome {
    let rig = Rig::built_in()?;
    let steady: Vec<_> = (0..2501).map(|n| id(&format!("s{n:04}"))).collect();
    create_all(&rig, &steady)?;
    let frozen = rig.list_streams(NAMESPACE)?;

    let mut seen = Vec::new();
    let mut token = None;
    loop {
        let page = rig.list_streams(NAMESPACE)?.after(token).page(500)?;
        assert!(page.items.len() <= 500);
        assert_eq!(page.index.get(), rig.head());
        let last = page.items.last().unwrap().clone();
        seen.extend(page.items);
        let Some(next) = page.next_page_token else { break };
        token = Some(next.to_string().parse::<PageToken>()?);
        // The token's own stream is dropped, and new ones appear on both sides of it.
        rig.drop_stream(&last, false).run()?;
        create_all(&rig, &[id(&format!("a-{}", last.name)), id(&format!("{}-z", last.name))])?;
    }
    assert_eq!(seen.iter().filter(|it| it.name.ends_with("-z")).count(), 5);
    seen.retain(|it| !it.name.ends_with("-z"));
    assert_eq!(seen, steady);
    assert_eq!(frozen.index().get(), 2501);
    assert_eq!(frozen.into_vec()?, steady, "one listing stays at one index");
    Ok(())
}

#[test]
fn a_bad_page_request_is_refused() -> Outcome {
    let rig = Rig::built_in()?;
    create_all(&rig, &["a", "b"].map(id))?;
    let token = rig.list_streams(NAMESPACE)?.page(1)?.next_page_token.unwrap();
    let other_tenant = rig.store().initialize(&"other".parse()?)?;
    let codes = [
        code("nonsense!".parse::<PageToken>()),
        code(rig.list_streams("elsewhere")?.after(token.clone()).page(1)),
        code(rig.list_namespaces()?.after(token.clone()).page(1)),
        code(other_tenant.list_streams(NAMESPACE)?.after(token).page(1)),
        code(rig.list_streams(NAMESPACE)?.page(0)),
    ];
    assert_eq!(codes, [InvalidArgument; 5]);
    assert_eq!(code(rig.list_streams(NAMESPACE)?.page(limits::PAGE_ITEMS_MAX + 1)), LimitExceeded);
    Ok(())
}

#[test]
fn whole_records_come_with_the_cursor_that_continues_them() -> Outcome {
    let (rig, storage) = Rig::staged()?;
    let created = rig.create_stream(new_clicks(2)).run()?;
    let elsewhere = rig.create_stream(StreamIdentifier::new("other", "clicks")).run()?;
    interrupt(&storage, data::Fault::on(data::StorageOp::Provision), rig.create_stream(id("late")));
    let listing = rig.list_stream_records(None)?;
    let cursor = listing.cursor(Family::Streams);
    assert_eq!(
        rig.list_stream_records(Some("other"))?.into_vec()?,
        std::slice::from_ref(&elsewhere)
    );
    let late = streambook::StreamFilter::default().with_prefix("la");
    assert_eq!(rig.list_stream_records(late.clone())?.count(), 0);
    let unfinished = rig.list_stream_records(late.with_all(true))?.into_vec()?;
    assert_eq!(Vec::from_iter(unfinished.iter().map(|it| &it.identifier)), [&id("late")]);
    rig.store().run_until_idle()?;

    assert_eq!(listing.into_vec()?, [created, elsewhere]);
    let mut watch = rig.watch(Family::Streams, cursor)?;
    let stream = rig.load_stream(&id("late"))?;
    assert_eq!(watch.next().unwrap()?.envelopes()[0].event, Event::StreamCreated { stream });
    Ok(())
}
