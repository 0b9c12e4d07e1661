//! A silence stops the page, and not the verdict.

use streambook::*;

use super::*;
use crate::support::Outcome;

fn with_feeds() -> Result<Rig> {
    let rig = rig_at("2024-03-09 00:00")?;
    rig.declare(["A", "B"].map(|it| Declaration::new(feed(it)))).run()?;
    for symbol in ["A", "B"] {
        observe(&rig, symbol, "2024-03-09 00:00", "2024-03-09 00:00")?;
    }
    Ok(rig)
}

fn ends(catalog: &Catalog) -> Result<Vec<(u64, Vec<FeedKey>)>> {
    let events = delivered(catalog, Family::Presence, 0)?.into_iter().map(|it| it.event);
    let ends = events.filter_map(|event| match event {
        Event::SilenceEnded { end } => Some((end.silence.id.get(), end.unhealthy)),
        _ => None,
    });
    Ok(ends.collect())
}

#[test]
fn it_covers_its_feeds_from_its_start_until_its_end() -> Outcome {
    let rig = with_feeds()?;
    let (from, until) = (at("2024-03-09 01:00"), at("2024-03-09 02:00"));
    let silence = rig.add_silence(only("A"), Some(from), until, "new switch").run()?;
    assert_eq!(rig.list_silences()?.into_vec()?, [silence]);
    for (now, silenced) in [("00:59:59.999", false), ("01:00", true), ("02:00", false)] {
        let now = format!("2024-03-09 {now}");
        let a = observe(&rig, "A", "2024-03-09 00:00", &now)?;
        assert_eq!((a.presence, a.silenced), (Presence::Stale, silenced), "{now}");
        assert_eq!(a.needs_attention(), !silenced);
        assert!(!row(&rig, "B")?.silenced);
    }
    assert_eq!(rig.list_silences()?.into_vec()?, []);
    Ok(())
}

#[test]
fn its_end_names_the_feeds_that_died_meanwhile() -> Outcome {
    let rig = with_feeds()?;
    let head = rig.head();
    rig.add_silence(FeedFilter::default(), None, at("2024-03-09 00:10"), "all").run()?;
    let longer = rig.add_silence(only("B"), None, at("2024-03-09 09:00"), "longer").run()?;
    for symbol in ["A", "B"] {
        observe(&rig, symbol, "2024-03-09 00:00", "2024-03-09 00:05")?;
    }
    let transitions = delivered(&rig, Family::Presence, head)?;
    assert_eq!(
        Vec::from_iter(transitions.iter().map(|it| it.evidence.unwrap().silenced)),
        [true; 2]
    );

    rig.clock.set(at("2024-03-09 00:10"));
    rig.store().run_until_idle()?;
    assert_eq!(
        [rig.end_silence(longer.id).run()?, rig.end_silence(longer.id).run()?],
        [true, false]
    );
    assert_eq!(ends(&rig)?, [(1, vec![feed("A")]), (2, vec![feed("B")])]);
    Ok(())
}

#[test]
fn without_upkeep_the_next_silence_ends_those_that_ran_out() -> Outcome {
    let rig = with_feeds()?;
    rig.add_silence(only("A"), None, at("2024-03-09 00:01"), "first").run()?;
    rig.clock.set(at("2024-03-09 00:01"));
    assert_eq!(rig.add_silence(only("A"), None, at("2024-03-09 00:02"), "next").run()?.id.get(), 2);
    assert_eq!(ends(&rig)?, [(1, vec![])]);
    Ok(())
}

#[test]
fn it_needs_a_reason_and_an_end_after_its_start() -> Outcome {
    let rig = with_feeds()?;
    let add = |from, until, reason| rig.add_silence(only("A"), from, at(until), reason).run();
    let refusal = ErrorCode::InvalidArgument;
    assert_refused(add(None, "2024-03-08 23:00", "why"), refusal, "2024-03-08T23:00:00Z");
    let from = Some(at("2024-03-10 00:00"));
    assert_refused(add(from, "2024-03-09 12:00", "why"), refusal, "2024-03-10T00:00:00Z");
    assert_refused(add(None, "2024-03-09 12:00", " "), refusal, "reason");
    Ok(())
}
