//! Uptime goes by the times of observations, and by what was declared then.

use std::time::Duration;

use streambook::*;

use super::*;
use crate::support::Outcome;

/// Returns the minutes up, down, unobserved and closed, and the outages.
fn minutes(catalog: &Catalog, query: UptimeQuery) -> Result<([u64; 4], Vec<[UnixMs; 2]>)> {
    let row = catalog.uptime(query.with_feeds(only("A")))?.into_vec()?.remove(0);
    let totals = [row.up_ms, row.down_ms, row.unobserved_ms, row.closed_ms];
    Ok((totals.map(|ms| ms / MINUTE), row.outages.iter().map(|it| [it.from, it.to]).collect()))
}

/// Returns a time of day on Friday 8 March 2024.
fn friday(time: &str) -> UnixMs {
    at(&format!("2024-03-08 {time}"))
}

fn window(since: &str, until: &str) -> UptimeQuery {
    UptimeQuery::new(friday(since), friday(until))
}

fn load(catalog: &Catalog, last: &str, observed_at: &str) -> Result<()> {
    let row = seen(feed("A"), friday(last)).with_observed_at(friday(observed_at));
    catalog.observe([row]).run().map(drop)
}

#[test]
fn old_observations_that_are_loaded_later_count_at_their_own_times() -> Outcome {
    let rig = rig_at("2025-01-01 00:00")?;
    rig.declare([Declaration::new(feed("A"))]).run()?;
    for (last, at) in
        [("10:00", "10:00"), ("10:00", "10:10"), ("10:00", "10:20"), ("11:00", "11:00")]
    {
        load(&rig, last, at)?;
    }
    let outage = vec![[friday("10:10"), friday("10:35")]];
    assert_eq!(minutes(&rig, window("09:00", "12:00"))?, ([25, 25, 130, 0], outage));
    let patient = window("09:00", "12:00").with_observation_stale_after(Duration::from_hours(1));
    assert_eq!(minutes(&rig, patient)?.0, [70, 50, 60, 0]);
    let clipped = vec![[friday("10:25"), friday("10:30")]];
    assert_eq!(minutes(&rig, window("10:25", "10:30"))?, ([0, 5, 0, 0], clipped));
    assert_eq!(rig.uptime(window("09:00", "12:00"))?.into_vec()?[0].uptime, Some(0.5));
    assert_eq!(rig.uptime(window("09:00", "10:00"))?.into_vec()?[0].uptime, None);
    assert_refused(
        rig.uptime(window("12:00", "09:00"))?.into_vec(),
        ErrorCode::InvalidArgument,
        "T09:00",
    );
    Ok(())
}

#[test]
fn a_later_change_of_limit_or_calendar_leaves_the_past_as_it_was() -> Outcome {
    let rig = rig_at("2024-03-08 00:00")?;
    rig.set_calendar(nyse()).run()?;
    rig.declare([on_nyse("A")]).run()?;
    observe(&rig, "A", "2024-03-08 20:45", "2024-03-08 20:50")?;
    observe(&rig, "A", "2024-03-08 20:45", "2024-03-08 21:30")?;
    let expected = ([0, 10, 50, 30], vec![[friday("20:50"), friday("21:00")]]);
    assert_eq!(minutes(&rig, window("20:00", "21:30"))?, expected);

    rig.clock.set(friday("22:00"));
    let mut longer = nyse();
    longer.hours = vec!["Mo-Fr 09:30-20:00".to_owned()];
    rig.set_calendar(longer).run()?;
    rig.declare([Declaration::new(feed("A")).with_stale_after_ms(9 * HOUR)]).run()?;
    rig.remove_calendar(nyse().name).run()?;
    assert_eq!(minutes(&rig, window("20:00", "21:30"))?, expected);
    Ok(())
}

#[test]
fn a_change_between_two_observations_counts_from_its_own_time() -> Outcome {
    let rig = rig_at("2024-03-08 00:00")?;
    rig.declare([Declaration::new(feed("A"))]).run()?;
    observe(&rig, "A", "2024-03-08 09:00", "2024-03-08 10:00")?;
    rig.clock.set(friday("10:04"));
    rig.declare([Declaration::new(feed("A")).with_stale_after_ms(9 * HOUR)]).run()?;
    rig.clock.set(friday("10:10"));
    rig.release_feeds([feed("A")], None).run()?;
    rig.clock.set(friday("23:00"));
    assert_eq!(minutes(&rig, window("10:00", "11:00"))?.0, [6, 4, 50, 0]);
    // A released feed is listed only for a window in which it was observed.
    assert_eq!(rig.uptime(window("11:00", "12:00"))?.into_vec()?, []);
    Ok(())
}

#[test]
fn an_absent_feed_is_down_and_nothing_in_the_future_is_up() -> Outcome {
    let rig = rig_at("2024-03-08 10:00")?;
    rig.declare([Declaration::new(feed("A"))]).run()?;
    rig.observe([Observation::new(feed("A"))]).run()?;
    assert!(observe(&rig, "A", "2024-03-08 15:00", "2024-03-08 10:05")?.ahead);
    load(&rig, "10:30", "10:30")?;
    observe(&rig, "A", "2024-03-08 10:50", "2024-03-08 10:50")?;
    rig.clock.set(friday("10:52"));
    assert_eq!(minutes(&rig, window("10:00", "11:00"))?.0, [2, 5, 53, 0]);
    Ok(())
}

#[test]
fn only_the_latest_outages_are_listed_and_all_are_counted() -> Outcome {
    let rig = rig_at("2025-01-01 00:00")?;
    rig.declare([Declaration::new(feed("A")).with_stale_after_ms(0)]).run()?;
    let outages = limits::OUTAGES_MAX as u64 + 3;
    let time = |step: u64| UnixMs::new(friday("00:00").get() + step);
    let flapping =
        (0..=2 * outages).map(|it| seen(feed("A"), time(it & !1)).with_observed_at(time(it)));
    rig.observe(flapping).run()?;
    let row = rig.uptime(window("00:00", "01:00"))?.into_vec()?.remove(0);
    assert_eq!((row.down_ms, row.outages.len(), row.outages_omitted), (outages, 10_000, 3));
    assert_eq!([row.outages[0].from, row.outages[0].to], [time(7), time(8)]);
    Ok(())
}

#[test]
fn pages_pass_over_feeds_without_a_row() -> Outcome {
    let rig = rig_at("2024-03-08 10:00")?;
    let symbols = ["A", "B", "C", "D", "E"];
    rig.declare(symbols.map(|it| Declaration::new(feed(it)).with_active(it != "B" && it != "E")))
        .run()?;
    let first = rig.uptime(window("09:00", "10:00"))?.page(2)?;
    let rest = rig.uptime(window("09:00", "10:00"))?.after(first.next_page_token).page(1)?;
    let keys = first.items.into_iter().chain(rest.items).map(|it| it.key);
    assert_eq!(
        (Vec::from_iter(keys), rest.next_page_token),
        (["A", "C", "D"].map(feed).into(), None)
    );
    Ok(())
}

#[test]
fn a_past_store_answers_from_a_snapshot() -> Outcome {
    let rig = Rig::with(None, |options| options.with_snapshot_entries(Some(1)))?;
    rig.declare([Declaration::new(feed("A"))]).run()?;
    for time in ["2024-03-08 10:00", "2024-03-08 10:10", "2024-03-08 10:20"] {
        observe(&rig, "A", "2024-03-08 10:00", time)?;
        rig.store().run_until_idle()?;
    }
    let past = rig.store().audit().store_at(LogIndex::new(rig.head()))?.catalog();
    assert_eq!(minutes(&past, window("10:00", "10:20"))?.0, [10, 10, 0, 0]);
    Ok(())
}

#[test]
fn the_time_before_loaded_observations_has_the_calendar_that_they_were_loaded_under() -> Outcome {
    let rig = rig_at("2025-01-01 00:00")?;
    rig.declare([Declaration::new(feed("A"))]).run()?;
    rig.set_calendar(nyse()).run()?;
    rig.declare([on_nyse("A")]).run()?;
    rig.set_calendar(nyse().with_closed(["2024-03-08 09:30-10:00"])).run()?;
    load(&rig, "15:05", "15:05")?;
    assert_eq!(minutes(&rig, window("14:00", "15:20"))?.0, [15, 0, 5, 60]);
    assert_eq!(minutes(&rig, window("14:00", "15:02"))?.0, [0, 0, 2, 60]);
    Ok(())
}

#[test]
fn an_observation_of_events_that_came_after_it_vouches_for_nothing() -> Outcome {
    let rig = rig_at("2025-01-01 00:00")?;
    rig.declare([Declaration::new(feed("A"))]).run()?;
    load(&rig, "18:00", "10:00")?;
    assert_eq!(minutes(&rig, window("10:00", "10:10"))?.0, [0, 0, 10, 0]);
    Ok(())
}
