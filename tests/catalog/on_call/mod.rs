//! Calendars, silences, observers and uptime.

mod amendments;
mod calendars;
mod fortnight;
mod observers;
mod silences;
mod uptime;

use streambook::*;

use crate::support::{Rig, envelopes};

const MINUTE: u64 = 60_000;
const HOUR: u64 = 60 * MINUTE;

/// Reads a time in UTC, such as `2024-03-15 10:00`.
fn at(text: &str) -> UnixMs {
    let time: jiff::Timestamp = format!("{text}Z").parse().unwrap();
    UnixMs::new(time.as_millisecond().try_into().unwrap())
}

fn rig_at(text: &str) -> Result<Rig> {
    let rig = Rig::built_in()?;
    rig.clock.set(at(text));
    Ok(rig)
}

fn feed(symbol: &str) -> FeedKey {
    FeedKey::new("x", "spot", symbol, "trades")
}

fn only(symbol: &str) -> FeedFilter {
    FeedFilter::default().with_symbol(symbol)
}

fn nyse() -> Calendar {
    Calendar::new("nyse".parse().unwrap(), "America/New_York", ["Mo-Fr 09:30-16:00"])
}

fn on_nyse(symbol: &str) -> Declaration {
    Declaration::new(feed(symbol)).with_calendar(nyse().name)
}

fn seen(key: FeedKey, last: UnixMs) -> Observation {
    Observation::new(key).with_row_count(1).with_first_seen_ms(last).with_last_seen_ms(last)
}

/// Moves the clock to `now`, and observes a feed whose last event was at `last`.
fn observe(rig: &Rig, symbol: &str, last: &str, now: &str) -> Result<PresenceRow> {
    rig.clock.set(at(now));
    rig.observe([seen(feed(symbol), at(last))]).run()?;
    row(rig, symbol)
}

fn row(catalog: &Catalog, symbol: &str) -> Result<PresenceRow> {
    Ok(catalog.presence(only(symbol).into())?.into_vec()?.remove(0))
}

/// Returns what a watch of `family` delivers after the index `after`.
fn delivered(catalog: &Catalog, family: Family, after: u64) -> Result<Vec<Envelope>> {
    Ok(envelopes(catalog, family)?.into_iter().filter(|it| it.index.get() > after).collect())
}

fn kinds(envelopes: &[Envelope]) -> Vec<EventKind> {
    envelopes.iter().map(|it| it.kind).collect()
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(outcome: Result<T>, code: ErrorCode, naming: &str) {
    let error = outcome.unwrap_err();
    assert!(error.code() == code && error.to_string().contains(naming), "{error:?}");
}
