//! Changing part of a declaration, and changing nothing.

use std::time::Duration;

use streambook::*;

use super::*;
use crate::support::Outcome;

#[test]
fn an_amendment_changes_only_its_fields_of_only_the_feeds_that_match() -> Outcome {
    let rig = rig_at("2024-03-09 00:00")?;
    rig.set_calendar(nyse()).run()?;
    let full = |symbol| {
        let row = Declaration::new(feed(symbol)).with_kind(FeedKind::State);
        let row = row.with_expected_cadence_ms(1000).with_stale_after_ms(HOUR);
        // An amendment wins even over a producer whose clock runs a little ahead.
        row.with_binding_id("b".parse().unwrap()).with_updated_at(at("2024-03-09 00:01"))
    };
    rig.declare([full("A"), full("B"), full("C").with_deleted(true)]).run()?;
    let stored = |symbol| rig.get_feed(&feed(symbol)).unwrap().unwrap().declaration.unwrap();

    let give = Amendment::default().with_calendar(Some(nyse().name));
    assert_eq!(rig.amend_declarations(feed("A"), give.clone()).run()?.applied, 1);
    assert_eq!([stored("A"), stored("B")], [full("A").with_calendar(nyse().name), full("B")]);
    let take = Amendment::default().with_calendar(None).with_stale_after_ms(5);
    assert_eq!(rig.amend_declarations(FeedFilter::default(), take).run()?.applied, 2);
    assert_eq!(stored("A"), full("A").with_stale_after_ms(5));
    assert_refused(rig.amend_declarations(only("C"), give).run(), ErrorCode::InvalidArgument, "C");
    Ok(())
}

#[test]
fn saying_again_what_is_stored_wakes_no_watcher_and_still_keeps_out_older_rows() -> Outcome {
    let rig = rig_at("2024-03-09 00:00")?;
    let sync = || rig.sync_declarations("b".parse()?, [Declaration::new(feed("A"))]).run();
    sync()?;
    let head = rig.head();
    rig.clock.advance(Duration::from_mins(2));
    let same = Amendment::default().with_stale_after_ms(STALE_AFTER_MS_DEFAULT);
    assert_eq!((rig.amend_declarations(only("A"), same).run()?.applied, rig.head()), (1, head));
    assert_eq!(sync()?.applied, 1);
    assert_eq!(delivered(&rig, Family::All, head)?, []);
    let late =
        Declaration::new(feed("A")).with_active(false).with_updated_at(at("2024-03-09 00:01"));
    assert_eq!(rig.declare([late]).run()?.superseded, 1);
    Ok(())
}

#[test]
fn a_watch_is_told_once_that_a_feed_is_ahead() -> Outcome {
    let rig = rig_at("2024-03-09 00:00")?;
    rig.declare([Declaration::new(feed("A"))]).run()?;
    observe(&rig, "A", "2024-03-09 00:00", "2024-03-09 00:00")?;
    let silence = rig.add_silence(only("A"), None, at("2024-03-09 01:00"), "why").run()?;
    let head = rig.head();
    for now in ["2024-03-09 00:01", "2024-03-09 00:02"] {
        observe(&rig, "A", "2024-03-09 05:00", now)?;
    }
    rig.end_silence(silence.id).run()?;
    let [ahead, ended] = delivered(&rig, Family::Presence, head)?.try_into().unwrap();
    assert_eq!((ahead.kind, ahead.evidence.unwrap().silenced), (EventKind::FeedAhead, true));
    assert!(matches!(ended.event, Event::SilenceEnded { end } if end.unhealthy == [feed("A")]));
    Ok(())
}

#[test]
fn a_transition_carries_the_silence_and_the_limit() -> Outcome {
    let rig = rig_at("2024-03-09 00:00")?;
    rig.declare([Declaration::new(feed("A")).with_stale_after_ms(HOUR)]).run()?;
    observe(&rig, "A", "2024-03-09 00:00", "2024-03-09 00:30")?;
    rig.amend_declarations(only("A"), Amendment::default().with_stale_after_ms(MINUTE)).run()?;
    rig.release_feeds([feed("A")], None).run()?;

    let evidence = delivered(&rig, Family::Presence, 0)?.into_iter().map(|it| it.evidence);
    let evidence = evidence.map(|it| it.map(|it| (it.age_ms, it.stale_after_ms, it.last_seen_ms)));
    let (age, last) = (Some(30 * MINUTE), Some(at("2024-03-09 00:00")));
    assert_eq!(
        Vec::from_iter(evidence),
        [Some((None, HOUR, None)), Some((age, HOUR, last)), Some((age, MINUTE, last)), None]
    );
    Ok(())
}
