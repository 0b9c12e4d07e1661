//! Prints envelopes, one on each line.

use streambook::{Envelope, Event, Evidence, FeedKey, ObserverChange, SilenceEnd};

use crate::{
    failure::Result,
    output::{Output, human},
};

/// A line for people names at most this many feeds.
const FEEDS_NAMED_MAX: usize = 3;

pub fn print(out: &Output, envelopes: &[Envelope]) -> Result<()> {
    for envelope in envelopes {
        let Envelope { index, kind, object, actor, emitted_at, .. } = envelope;
        let details = details(envelope).map(|it| format!("  {it}")).unwrap_or_default();
        let time = human::time(*emitted_at);
        let kind = kind.to_string();
        out.report(
            envelope,
            format_args!("{index:>6}  {time}  {kind:<28}{object}{details}  by {actor}"),
        )?;
    }
    Ok(())
}

/// Returns what someone on call needs to know of an event of presence.
fn details(envelope: &Envelope) -> Option<String> {
    Some(match &envelope.event {
        Event::PresenceChanged { from, to, .. } => {
            let evidence = envelope.evidence.map(describe_evidence).unwrap_or_default();
            format!("{} -> {}{evidence}", human::optional(*from), human::optional(*to))
        }
        Event::FeedAhead { .. } => {
            let evidence = envelope.evidence?;
            let last = human::optional(evidence.last_seen_ms.map(human::time));
            format!("last event at {last}{}", silence_mark(evidence.silenced))
        }
        Event::ObserverLost { change } => describe_gap("unobserved since", change),
        Event::ObserverReturned { change } => describe_gap("back after a gap from", change),
        Event::SilenceEnded { end: SilenceEnd { unhealthy_count: 0, .. } } => {
            "no page is due".to_owned()
        }
        Event::SilenceEnded { end } => {
            format!("still unhealthy: {}", some_feeds(&end.unhealthy, end.unhealthy_count))
        }
        _ => return None,
    })
}

fn describe_evidence(Evidence { age_ms, stale_after_ms, silenced, .. }: Evidence) -> String {
    let age = age_ms.map(|ms| format!("silent {}, ", human::duration(ms))).unwrap_or_default();
    format!(" ({age}allowed {}){}", human::duration(stale_after_ms), silence_mark(silenced))
}

fn describe_gap(what: &str, change: &ObserverChange) -> String {
    let feeds = some_feeds(&change.feeds, change.feeds.len() as u64);
    let since = human::time(change.last_observed_at);
    format!("{what} {since}: {feeds}{}", silence_mark(change.silenced))
}

/// Names the first feeds, and counts the rest of `total`.
fn some_feeds(feeds: &[FeedKey], total: u64) -> String {
    let named = &feeds[..feeds.len().min(FEEDS_NAMED_MAX)];
    match total.saturating_sub(named.len() as u64) {
        0 => human::joined(named),
        rest => format!("{} and {rest} more", human::joined(named)),
    }
}

fn silence_mark(silenced: bool) -> &'static str {
    if silenced { " [silenced]" } else { "" }
}
