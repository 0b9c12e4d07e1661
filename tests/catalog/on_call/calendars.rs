//! A feed with a calendar ages only in open time.

use streambook::{
    Presence::{Present, Stale},
    *,
};

use super::*;
use crate::support::Outcome;

fn with_nyse() -> Result<Rig> {
    let rig = rig_at("2024-03-01 00:00")?;
    rig.set_calendar(nyse()).run()?;
    rig.declare([on_nyse("A")]).run()?;
    Ok(rig)
}

/// Returns the minutes for which a calendar is open between two times.
fn open_minutes(calendar: Calendar, from: &str, to: &str) -> Result<u64> {
    let rig = rig_at(from)?;
    rig.set_calendar(calendar.clone()).run()?;
    rig.declare([Declaration::new(feed("A")).with_calendar(calendar.name)]).run()?;
    Ok(observe(&rig, "A", from, to)?.observation.unwrap().age_ms().unwrap() / MINUTE)
}

fn calendar(zone: &str, hours: &[&str]) -> Calendar {
    Calendar::new("c".parse().unwrap(), zone, hours.iter().copied())
}

#[test]
fn a_closed_market_is_not_stale_and_reopens_with_its_usual_allowance() -> Outcome {
    let rig = with_nyse()?;
    // The clocks go forward on the Sunday, so Monday opens at 13:30 in UTC.
    for (now, presence, open) in [
        ("2024-03-08 21:00", Present, false),
        ("2024-03-10 12:00", Present, false),
        ("2024-03-11 13:29:59.999", Present, false),
        ("2024-03-11 13:30", Present, true),
        ("2024-03-11 13:31", Present, true),
        ("2024-03-11 13:31:00.001", Stale, true),
    ] {
        let row = observe(&rig, "A", "2024-03-08 21:00", now)?;
        assert_eq!((row.presence, row.open), (presence, open), "{now}");
    }
    Ok(())
}

#[test]
fn a_feed_that_died_before_the_close_stays_stale() -> Outcome {
    let row = observe(&with_nyse()?, "A", "2024-03-08 20:55", "2024-03-09 12:00")?;
    assert_eq!((row.presence, row.open), (Stale, false));
    assert_eq!(row.observation.unwrap().age_ms(), Some(5 * MINUTE));
    Ok(())
}

#[test]
fn a_feed_that_was_never_observed_is_open_as_its_calendar_is_now() -> Outcome {
    let rig = with_nyse()?;
    assert!(!row(&rig, "A")?.open);
    rig.clock.set(at("2024-03-01 15:00"));
    assert!(row(&rig, "A")?.open);
    Ok(())
}

#[test]
fn hours_are_read_as_people_write_them() -> Outcome {
    let session = 390;
    for (hours, minutes) in [
        (&["Mo-Fr 09:30-16:00"][..], 5 * session),
        (&[" monday \u{2013} FRI  9:30 - 16:00 "], 5 * session),
        (&["Mo, We-Th 09:30-16:00"], 3 * session),
        (&["Fr-Mo 09:30-16:00"], 4 * session),
        (&["Mo-Fr 09:30-16:00", "Mo 10:00-17:00"], 5 * session + 60),
        (&["Mo-Fr 09:00-11:30,12:30-15:00"], 5 * 300),
        (&["Su-Th 18:00-17:00"], 5 * 23 * 60),
        (&["Su 17:00-Fr 17:00"], 5 * 1440),
        (&["Mo 00:00-Su 24:00"], 7 * 1440),
        (&["Mo-Su 00:00-24:00"], 7 * 1440),
        (&["Sa 22:00-00:00"], 120),
    ] {
        let week = open_minutes(calendar("UTC", hours), "2024-01-03 00:00", "2024-01-10 00:00")?;
        assert_eq!(week, minutes, "{hours:?}");
    }
    Ok(())
}

#[test]
fn closures_are_in_local_time_and_leave_the_rest_of_a_session() -> Outcome {
    let whole_week = 5 * 23 * 60;
    for (closed, minutes_lost) in [
        (&["2024-11-28"][..], 23 * 60),
        (&["2024-11-26..2024-11-27", "2024-11-27"], 46 * 60),
        (&["2024-11-29 12:15"], 225),
        (&["2024-11-28 12:00-17:00"], 4 * 60),
        (&["2024-11-27 22:00-02:00"], 4 * 60),
        (&["2024-11-30", "2023-11-28"], 0),
    ] {
        let futures = calendar("America/Chicago", &["Su-Th 17:00-16:00"]);
        let futures = futures.with_closed(closed.iter().copied());
        let week = open_minutes(futures, "2024-11-24 00:00", "2024-12-01 00:00")?;
        assert_eq!(whole_week - week, minutes_lost, "{closed:?}");
    }
    Ok(())
}

#[test]
fn a_session_across_a_change_of_the_clocks_has_its_true_length() -> Outcome {
    for (hours, saturday, monday, minutes) in [
        ("Su 00:00-24:00", "2024-03-09 00:00", "2024-03-12 00:00", 23 * 60),
        ("Su 00:00-24:00", "2024-11-02 00:00", "2024-11-05 00:00", 25 * 60),
        ("Su 01:00-02:30", "2024-03-09 00:00", "2024-03-12 00:00", 90),
        ("Su 01:30-02:00", "2024-11-02 00:00", "2024-11-05 00:00", 90),
    ] {
        let calendar = calendar("America/New_York", &[hours]);
        assert_eq!(open_minutes(calendar, saturday, monday)?, minutes, "{hours} {saturday}");
    }
    Ok(())
}

#[test]
fn silence_beyond_a_year_counts_in_full() -> Outcome {
    let daily = calendar("UTC", &["Mo-Su 01:00-02:00"]);
    assert_eq!(open_minutes(daily, "2022-12-30 00:00", "2024-01-01 00:00")?, 366 * 60 + 1440);
    Ok(())
}

#[test]
fn what_cannot_be_read_is_refused_by_its_value() -> Outcome {
    let rig = with_nyse()?;
    let head = rig.head();
    let refused = |calendar, value: &str| {
        assert_refused(rig.set_calendar(calendar).run(), ErrorCode::InvalidArgument, value);
    };
    for zone in ["America/NewYork", "+02:00", "Etc/Unknown", "../UTC", "localtime", "est"] {
        refused(calendar(zone, &["Mo 01:00-02:00"]), zone);
    }
    for hours in [
        "09:30-16:00",
        "Mo-Fr",
        "Mo-Fr 9-16",
        "Mo-Fr 09:30-4:00pm",
        "Mo-Fr 9:30-4:00",
        "Mo-Fr +9:+3-16:00",
        "Mo-Fr 09:60-16:00",
        "Mo-Fr 09:30-24:01",
        "Mo-Fr 24:00-01:00",
        "M-F 09:30-16:00",
        "Mo-Fx 09:30-16:00",
        "Mo-Fr 09:30-16:00,",
    ] {
        refused(calendar("UTC", &[hours]), hours);
    }
    for closed in [
        "2024-02-30",
        "11/28/2024",
        "24-11-28",
        "2024-12-26..2024-12-24",
        "2024-11-29 13",
        "2024-11-29 1:00",
    ] {
        refused(nyse().with_closed([closed]), closed);
    }
    refused(calendar("UTC", &[]), "needs hours");
    let too_many = nyse().with_closed(vec!["2024-01-01"; limits::CALENDAR_CLOSURES_MAX + 1]);
    assert_refused(rig.set_calendar(too_many).run(), ErrorCode::LimitExceeded, "closures");
    let misspelt = Declaration::new(feed("B")).with_calendar("nsye".parse()?);
    assert_refused(rig.declare([misspelt]).run(), ErrorCode::NoSuchCalendar, "nsye");
    assert_eq!(rig.head(), head);
    Ok(())
}

#[test]
fn a_calendar_is_in_use_until_its_feeds_are_released() -> Outcome {
    let rig = with_nyse()?;
    rig.declare([on_nyse("A").with_active(false)]).run()?;
    assert_refused(rig.remove_calendar(nyse().name).run(), ErrorCode::CalendarInUse, "x/spot/A");
    rig.release_feeds([feed("A")], None).run()?;
    assert!(rig.remove_calendar(nyse().name).run()?);
    assert_refused(rig.load_calendar(&nyse().name), ErrorCode::NoSuchCalendar, "nyse");
    // The released feed still names it, and may still be observed.
    assert_eq!(rig.observe([seen(feed("A"), at("2024-03-01 00:00"))]).run()?.applied, 1);
    Ok(())
}

#[test]
fn adding_a_forgotten_holiday_ends_the_page_at_once() -> Outcome {
    let rig = with_nyse()?;
    let observer = rig.acting_as("observer".parse()?);
    rig.clock.set(at("2024-03-29 15:00"));
    observer.observe([seen(feed("A"), at("2024-03-28 20:00"))]).run()?;
    assert_eq!(row(&rig, "A")?.presence, Stale);

    let head = rig.head();
    for _ in 0..2 {
        rig.add_closures(nyse().name, ["2024-03-29"]).run()?;
    }
    let row = row(&rig, "A")?;
    assert_eq!((row.presence, row.open, row.observer), (Present, false, Some("observer".parse()?)));
    assert_eq!(kinds(&delivered(&rig, Family::Presence, head)?), [EventKind::PresenceChanged]);
    assert_eq!(rig.head(), head + 1);
    Ok(())
}

#[test]
fn giving_or_taking_a_calendar_judges_the_last_observation_again() -> Outcome {
    let rig = with_nyse()?;
    rig.declare([Declaration::new(feed("A"))]).run()?;
    assert_eq!(observe(&rig, "A", "2024-03-08 21:00", "2024-03-09 12:00")?.presence, Stale);
    rig.declare([on_nyse("A")]).run()?;
    assert_eq!(row(&rig, "A")?.presence, Present);
    rig.declare([Declaration::new(feed("A"))]).run()?;
    assert_eq!((row(&rig, "A")?.presence, row(&rig, "A")?.open), (Stale, true));
    Ok(())
}

#[test]
fn a_given_open_time_is_ignored() -> Outcome {
    let rig = with_nyse()?;
    let closed = observe(&rig, "A", "2024-03-08 21:00", "2024-03-09 12:00")?;
    rig.declare([Declaration::new(feed("B"))]).run()?;
    let mut copy = closed.observation.unwrap();
    copy.key = feed("B");
    rig.observe([copy]).run()?;
    assert_eq!(row(&rig, "B")?.presence, Stale);
    Ok(())
}

#[test]
fn the_sweep_counts_open_time_too() -> Outcome {
    let rig = with_nyse()?;
    let id = StreamIdentifier::new("md", "a");
    rig.create_stream(&id).run()?;
    rig.declare([on_nyse("A").with_stream(id.clone())]).run()?;
    rig.clock.set(at("2024-03-08 21:00"));
    rig.open_partition(&id, 0).wait()?.append(1, "record").wait()?;
    let sweep = |now| {
        let head = rig.head();
        rig.clock.set(at(now));
        rig.store().run_until_idle()?;
        Ok::<_, Error>((row(&rig, "A")?.presence, rig.head() - head))
    };
    assert_eq!(sweep("2024-03-09 12:00")?, (Present, 1));
    assert_eq!(sweep("2024-03-09 12:01")?, (Present, 0));
    assert_eq!(sweep("2024-03-11 13:32")?, (Stale, 1));
    Ok(())
}

#[test]
fn format_1_refuses_calendars_and_silences_and_logs_no_new_event() -> Outcome {
    let rig = Rig::with(None, |options| options.with_format(Format::V1))?;
    assert_refused(rig.set_calendar(nyse()).run(), ErrorCode::UpgradeRequired, "upgrade");
    let silence = rig.add_silence(only("A"), None, at("2030-01-01 00:00"), "why");
    assert_refused(silence.run(), ErrorCode::UpgradeRequired, "upgrade");

    rig.declare([Declaration::new(feed("A"))]).run()?;
    observe(&rig, "A", "2024-03-08 12:00", "2024-03-08 12:00")?;
    rig.clock.set(at("2024-03-09 12:00"));
    rig.store().run_until_idle()?;
    let transitions = delivered(&rig, Family::Presence, 0)?;
    assert_eq!(Vec::from_iter(transitions.iter().map(|it| it.evidence)), [None, None]);
    let query = UptimeQuery::new(at("2024-03-08 00:00"), at("2024-03-09 00:00"));
    assert_eq!(rig.uptime(query)?.into_vec()?[0].up_ms, 15 * MINUTE);
    Ok(())
}
