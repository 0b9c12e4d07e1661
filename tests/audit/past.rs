//! Time travel, diffs, histories and dumps.

use std::time::Duration;

use streambook::{audit::*, *};

use crate::support::*;

fn names(store: &Store) -> Vec<String> {
    store.catalog().list_streams("md").unwrap().map(|id| id.unwrap().name).collect()
}

fn indexes(entries: Result<Entries>) -> Vec<Result<u64, ErrorCode>> {
    entries.unwrap().map(|it| it.map(|it| it.entry.index.get()).map_err(|it| it.code())).collect()
}

fn changes(audit: &Audit, from: u64, to: u64) -> Vec<String> {
    let diff = audit.diff(&TenantName::default(), at(from), at(to)).unwrap();
    diff.map(Result::unwrap).map(|it| format!("{} {}", it.change, it.object)).collect()
}

/// Runs a check on the same log as a directory, as an archive and as a running store.
fn in_every_form(check: impl Fn(&Audit)) {
    let site = Site::new();
    check(&site.audit());
    site.audit().export(site.beside("archive"), ..).unwrap();
    check(&Audit::of_archive(site.beside("archive")));
    check(&open(&site.dir).audit());
}

#[test]
fn reads_answer_as_they_would_have() {
    in_every_form(|audit| {
        assert!(names(&audit.store_at(at(0)).unwrap()).is_empty());
        assert!(names(&audit.store_at(START).unwrap()).is_empty());
        assert_eq!(names(&audit.store_at(Moment::Head).unwrap()), ["btc-2", "eth"]);
        assert_eq!(names(&audit.store_at(time_of(7)).unwrap()), ["eth"]);
        let just_before = UnixMs::new(time_of(7).get() - 1);
        assert_eq!(audit.store_at(just_before).unwrap().now(), just_before);
        assert_eq!(audit.replay(just_before).unwrap(), audit.replay(at(6)).unwrap());
        assert_eq!(code_of(audit.store_at(at(ENTRIES + 1))), ErrorCode::InvalidArgument);

        let then = audit.store_at(at(4)).unwrap();
        assert_eq!((then.now(), then.status().unwrap().head.index), (time_of(4), at(4)));
        assert_eq!(then.catalog().get_layout(&id("md/btc-1")).unwrap().log_count(), 1);
        let watched = then.catalog().watch(Family::All, Start::Beginning).unwrap().until_head();
        assert_eq!(watched.unwrap().map(|it| it.unwrap().envelopes().len()).sum::<usize>(), 4);
        assert_eq!(code_of(then.catalog().create_namespace("x").run()), ErrorCode::ReadOnly);
        let partition = then.catalog().open_partition(&id("md/eth"), 0).wait();
        assert_eq!(code_of(partition), ErrorCode::Unsupported);
    });
}

#[test]
fn the_past_of_a_running_store_stands_still_and_leaves_it_running() {
    let site = Site::new();
    let store = Store::open_with(&site.dir, options().with_projection(Indexes(None))).unwrap();
    let then = store.audit().store_at(at(4)).unwrap();
    store.catalog().create_stream(id("md/later")).run().unwrap();
    assert_eq!(names(&then), ["btc-1", "eth"]);
    let projection = then.projection("indexes").unwrap().at_least(at(4), Duration::from_mins(1));
    let seen = |index| projection.get::<u64>(&Key::new(b'i').number(index)).unwrap();
    assert_eq!((seen(4), seen(5)), (Some(4), None));
    then.close().unwrap();
    store.catalog().create_stream(id("md/last")).run().unwrap();
    assert_eq!(payloads(&store, "md/eth"), 1);
}

#[test]
fn a_diff_shows_the_net_change_of_one_tenant() {
    in_every_form(|audit| {
        let expected = [
            "removed /streams/md/btc-1",
            "added /streams/md/btc-2",
            "added /admin/streams/_tombstones/md/btc-1",
            "added /feeds/binance/spot/BTC/trades",
            "added /consumers/mirror",
        ];
        assert_eq!(changes(audit, 4, ENTRIES), expected);
        assert!(!changes(audit, 2, 7).iter().any(|it| it.ends_with(" /streams/md/btc-1")));
        assert!(changes(audit, 10, ENTRIES).is_empty() && changes(audit, 5, 5).is_empty());

        let tenant = TenantName::default();
        let grown = audit.diff(&tenant, at(4), at(5)).unwrap().next().unwrap().unwrap();
        let counts = [grown.before, grown.after].map(|state| match state {
            Some(RecordState::Stream(stream)) => stream.layout.log_count(),
            other => panic!("{other:?}"),
        });
        assert_eq!((grown.change, counts), (ChangeKind::Changed, [1, 2]));
        assert_eq!(code_of(audit.diff(&tenant, at(5), at(4))), ErrorCode::InvalidArgument);
        let unknown = audit.diff(&"nobody".parse().unwrap(), at(4), at(5));
        assert_eq!(code_of(unknown), ErrorCode::NoSuchTenant);
    });
}

#[test]
fn a_history_follows_a_name_or_a_logical_name() {
    in_every_form(|audit| {
        let history = |name| audit.history(&TenantName::default(), &id(name));
        assert_eq!(indexes(history("md/btc-1")), [3, 5, 7].map(Ok));
        assert_eq!(indexes(history("md/btc")), [3, 5, 7, 8].map(Ok));
        assert_eq!(indexes(history("md/eth")), [Ok(4)]);
        assert_eq!(code_of(history("md/bt")), ErrorCode::NoSuchStream);
        let drop = history("md/btc-1").unwrap().last().unwrap().unwrap().entry;
        assert_eq!((drop.actor.as_str(), drop.reason.as_deref()), ("ops", Some("recreate")));
        assert_eq!(drop.committed_at, time_of(7));
    });
}

#[test]
fn a_dump_obeys_each_filter() {
    in_every_form(|audit| {
        let all = EntryFilter::default;
        for (filter, expected) in [
            (all(), Vec::from_iter(1..=ENTRIES)),
            (all().with_from(at(3)).with_to(at(5)), vec![3, 4, 5]),
            (all().with_from(at(11)).with_to(at(99)), vec![11, 12]),
            (all().with_from(at(99)), vec![]),
            (all().with_since(time_of(2)).with_until(time_of(3)), vec![2, 3]),
            (all().with_tenant("other".parse().unwrap()), vec![11, 12]),
            (all().with_actor("ops".parse().unwrap()), vec![7]),
            (all().with_family(Family::Tombstones), vec![7]),
            (all().with_kinds(vec![EventKind::StreamGrown, EventKind::Declared]), vec![5, 6]),
            (all().with_namespace("md").with_to(at(6)), vec![1, 3, 4, 5]),
            (all().with_namespace("m"), vec![]),
            (all().with_stream(id("md/eth")), vec![4, 12]),
        ] {
            let expected = Vec::from_iter(expected.into_iter().map(Ok));
            assert_eq!(indexes(audit.entries(filter.clone())), expected, "{filter:?}");
        }
    });
}

#[test]
fn the_sound_prefix_of_a_damaged_log_can_be_read_and_the_damage_is_an_error() {
    let site = Site::new();
    let audit = site.audit();
    let tenant = TenantName::default();
    let sound = audit.replay(at(6)).unwrap();
    site.damage_entry(7);
    for has_derived in [true, false] {
        if !has_derived {
            site.remove_derived();
        }
        assert_eq!(audit.replay(at(6)).unwrap(), sound);
        assert_eq!(names(&audit.store_at(time_of(5)).unwrap()), ["btc-1", "eth"]);
        assert_eq!(changes(&audit, 4, 5), ["changed /streams/md/btc-1"]);
        let history = indexes(audit.history(&tenant, &id("md/btc")));
        assert_eq!(history, [Ok(3), Ok(5), Err(ErrorCode::Damaged)]);
        let dump = indexes(audit.entries(EntryFilter::default().with_from(at(6))));
        assert_eq!(dump, [Ok(6), Err(ErrorCode::Damaged)]);
        for moment in [Moment::Head, at(7).into(), time_of(9).into()] {
            let Err(Error::Damaged { place, .. }) = audit.replay(moment) else { panic!() };
            assert_eq!(place, Place::Entry(at(7)));
            assert_eq!(code_of(audit.store_at(moment)), ErrorCode::Damaged);
        }
    }
}
