//! Calendars, silences, observers and uptime through a follower, and through a change of leader.

use std::time::Duration;

use streambook::*;
use streambook_raft::NodeId;

use crate::support::*;

/// 2024-03-15 19:50 UTC, which is ten minutes before New York closes on a Friday.
const START: UnixMs = UnixMs::new(1_710_532_200_000);
const MINUTE: Duration = Duration::from_mins(1);

#[test]
fn a_new_leader_logs_the_lost_observer_and_the_expired_silence() {
    let mut nodes = TestCluster::new();
    let clock = ManualClock::new(START);
    nodes.options = nodes.options.with_clock(clock.clone());
    let mut nodes = nodes.formed();
    let [leader, follower, other] = nodes.roles();
    let catalog = nodes.catalog(follower);

    let key = FeedKey::new("nyse", "equity", "IBM", "trades");
    let nyse = Calendar::new("nyse".parse().unwrap(), "America/New_York", ["Mo-Fr 09:30-16:00"]);
    let declaration = Declaration::new(key.clone()).with_calendar(nyse.name.clone());
    let seen = Observation::new(key.clone()).with_row_count(1).with_last_seen_ms(START);
    let until = START.plus(30 * MINUTE);
    write_with_retries(|| catalog.set_calendar(nyse.clone())).unwrap();
    write_with_retries(|| catalog.declare([declaration.clone()])).unwrap();
    write_with_retries(|| catalog.observe([seen.clone()])).unwrap();
    write_with_retries(|| catalog.add_silence(key.clone().into(), None, until, "why")).unwrap();
    let removal = write_with_retries(|| catalog.remove_calendar(nyse.name.clone()));
    assert_eq!(code(removal), ErrorCode::CalendarInUse);

    nodes.stop(leader);
    clock.advance(60 * MINUTE);
    let leads = |&node: &u64| nodes.cluster(node).leader() == Some(NodeId::new(node));
    eventually(|| {
        let leader = [follower, other].into_iter().find(leads).ok_or("no leader")?;
        with_retries(|| nodes.cluster(leader).store().run_until_idle()).unwrap();
        let feed = with_retries(|| catalog.get_feed(&key)).unwrap().unwrap();
        if feed.observer_lost { Ok(()) } else { Err("not lost") }
    });
    let silence_was_left = write_with_retries(|| catalog.end_silence(SilenceId::new(1))).unwrap();
    assert!(!silence_was_left.value);

    nodes.start(leader);
    nodes.assert_agreement(&[1, 2, 3]);
    let query = UptimeQuery::new(START, clock.now());
    for node in 1..=3 {
        let rows = with_retries(|| nodes.catalog(node).uptime(query.clone())?.into_vec()).unwrap();
        let Uptime { up_ms, down_ms, unobserved_ms, closed_ms, .. } = rows[0];
        assert_eq!([up_ms, down_ms, unobserved_ms, closed_ms], [600_000, 0, 0, 3_000_000]);
    }
}
