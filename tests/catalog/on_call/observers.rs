//! The loss of an observer is one event, and so is its return.

use std::time::Duration;

use streambook::*;

use super::*;
use crate::support::{Outcome, wait_until};

fn observe_as(rig: &Rig, observer: &str, symbols: &[&str]) -> Result<()> {
    let rows = symbols.iter().map(|it| seen(feed(it), rig.clock.now()));
    rig.acting_as(observer.parse()?).observe(rows).run().map(drop)
}

/// Moves the clock, runs the upkeep, and describes each event about an observer after `head`.
fn changes_at(rig: &Rig, now: &str, head: u64) -> Result<Vec<String>> {
    rig.clock.set(at(now));
    rig.store().run_until_idle()?;
    let describe = |envelope: Envelope| match envelope.event {
        Event::ObserverLost { change } | Event::ObserverReturned { change } => {
            let symbols: String = change.feeds.iter().map(|it| it.symbol.as_str()).collect();
            let silenced = if change.silenced { " silenced" } else { "" };
            Some(format!("{} {} {symbols}{silenced}", envelope.kind, envelope.object))
        }
        _ => None,
    };
    Ok(delivered(rig, Family::Presence, head)?.into_iter().filter_map(describe).collect())
}

fn with_two_observers() -> Result<Rig> {
    let rig = rig_at("2024-03-09 00:00")?;
    rig.declare(["A", "B", "C", "D"].map(|it| Declaration::new(feed(it)))).run()?;
    observe_as(&rig, "east", &["A", "B", "undeclared"])?;
    rig.clock.set(at("2024-03-09 00:10"));
    observe_as(&rig, "west", &["C"])?;
    Ok(rig)
}

#[test]
fn each_is_logged_once_even_across_a_restart() -> Outcome {
    let mut rig = with_two_observers()?;
    assert_eq!(changes_at(&rig, "2024-03-09 00:15", 0)?, [""; 0]);
    let lost = ["observer_lost /observers/east AB"];
    assert_eq!(changes_at(&rig, "2024-03-09 00:15:00.001", 0)?, lost);
    rig.reopen()?;
    assert_eq!(changes_at(&rig, "2024-03-09 00:20", 0)?, lost);

    let head = rig.head();
    observe_as(&rig, "east", &["A", "B"])?;
    assert_eq!(
        changes_at(&rig, "2024-03-09 00:30", head)?,
        ["observer_returned /observers/east AB", "observer_lost /observers/west C"]
    );
    Ok(())
}

#[test]
fn a_silence_marks_the_loss_and_its_end_names_the_feeds() -> Outcome {
    let rig = with_two_observers()?;
    let silence = rig.add_silence(only("A"), None, at("2024-03-10 00:00"), "why").run()?;
    assert_eq!(
        changes_at(&rig, "2024-03-09 00:20", 0)?,
        ["observer_lost /observers/east B", "observer_lost /observers/east A silenced"]
    );
    let head = rig.head();
    rig.end_silence(silence.id).run()?;
    let event = delivered(&rig, Family::Presence, head)?.remove(0).event;
    assert!(
        matches!(&event, Event::SilenceEnded { end } if end.unhealthy == [feed("A")]),
        "{event:?}"
    );
    Ok(())
}

#[test]
fn a_change_of_calendar_is_no_sign_of_the_observer() -> Outcome {
    let rig = with_two_observers()?;
    let lost = changes_at(&rig, "2024-03-09 00:20", 0)?;
    rig.set_calendar(nyse()).run()?;
    rig.declare([on_nyse("A")]).run()?;
    assert_eq!(changes_at(&rig, "2024-03-09 00:21", 0)?, lost);
    assert!(rig.get_feed(&feed("A"))?.unwrap().observer_lost);
    Ok(())
}

#[test]
fn the_background_notices_by_the_limit_of_the_store() -> Outcome {
    let rig = Rig::with(None, |options| {
        let options = options.with_upkeep_interval(Some(Duration::from_millis(10)));
        options.with_observation_stale_after(Duration::from_secs(5))
    })?;
    rig.declare([Declaration::new(feed("A"))]).run()?;
    observe_as(&rig, "east", &["A"])?;
    rig.clock.advance(Duration::from_secs(6));
    wait_until("the loss is logged", || rig.get_feed(&feed("A")).unwrap().unwrap().observer_lost);
    Ok(())
}

#[test]
fn a_feed_that_comes_back_into_the_view_unobserved_is_reported_again() -> Outcome {
    let rig = with_two_observers()?;
    changes_at(&rig, "2024-03-09 00:20", 0)?;
    let head = rig.head();
    rig.release_feeds([feed("A")], None).run()?;
    rig.declare([Declaration::new(feed("A"))]).run()?;
    assert_eq!(changes_at(&rig, "2024-03-09 00:21", head)?, ["observer_lost /observers/east A"]);
    Ok(())
}
