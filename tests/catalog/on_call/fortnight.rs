//! Two simulated weeks of 500 feeds, from Sunday 24 March 2024.
//!
//! They hold Good Friday, Easter Monday in London, and Europe's change to summer time. The truth is
//! worked out minute by minute in UTC, with no calendar and no time zone.

use std::{collections::BTreeSet, ops::Range, time::Duration};

use streambook::*;

use super::*;
use crate::support::Outcome;

/// A number of minutes, mostly since the start.
type Minute = usize;

const DAY: Minute = 24 * 60;
const END: Minute = 14 * DAY;
const GOOD_FRIDAY: usize = 5;
const MAINTENANCE: Range<Minute> = minute(3, 2, 0)..minute(3, 6, 0);
const OBSERVER_OUTAGE: Range<Minute> = minute(10, 12, 0)..minute(10, 18, 0);

const fn minute(day: usize, hour: usize, minute: usize) -> Minute {
    day * DAY + hour * 60 + minute
}

fn time(minute: Minute) -> UnixMs {
    UnixMs::new(at("2024-03-24 00:00").get() + minute as u64 * MINUTE)
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Market {
    Crypto,
    /// A crypto exchange that has the maintenance.
    Maintained,
    NewYork,
    London,
    Fx,
    Futures,
    /// Shares in New York that trade a few times a day.
    Illiquid,
}

impl Market {
    fn calendar(self) -> Option<Calendar> {
        let (zone, hours, closed): (_, _, &[&str]) = match self {
            Self::Crypto | Self::Maintained => return None,
            Self::NewYork | Self::Illiquid => {
                ("America/New_York", "Mo-Fr 09:30-16:00", &["2024-03-29"])
            }
            Self::London => (
                "Europe/London",
                "Mo-Fr 08:00-16:30",
                &["2024-03-28 12:30", "2024-03-29..2024-04-01"],
            ),
            Self::Fx => ("America/New_York", "Su 17:00-Fr 17:00", &[]),
            Self::Futures => {
                ("America/Chicago", "Su-Th 17:00-16:00", &["2024-03-28 16:00", "2024-03-29"])
            }
        };
        let name = format!("{self:?}").parse().unwrap();
        Some(Calendar::new(name, zone, [hours]).with_closed(closed.iter().copied()))
    }

    fn is_open(self, now: Minute) -> bool {
        let (day, of_day) = (now / DAY, now % DAY);
        let is_workday = (1..=5).contains(&(day % 7)) && day != GOOD_FRIDAY;
        let within = |from, to| is_workday && (from..to).contains(&of_day);
        let of_week = now % (7 * DAY);
        match self {
            Self::Crypto | Self::Maintained => true,
            Self::NewYork | Self::Illiquid => within(minute(0, 13, 30), minute(0, 20, 0)),
            Self::London if day == 4 => within(minute(0, 8, 0), minute(0, 12, 30)),
            Self::London if day < 7 => within(minute(0, 8, 0), minute(0, 16, 30)),
            Self::London => day != 8 && within(minute(0, 7, 0), minute(0, 15, 30)),
            Self::Fx => (minute(0, 21, 0)..minute(5, 21, 0)).contains(&of_week),
            Self::Futures => {
                (minute(0, 22, 0)..minute(5, 21, 0)).contains(&of_week)
                    && of_day / 60 != 21
                    && !(minute(4, 21, 0)..minute(6, 0, 0)).contains(&now)
            }
        }
    }

    /// The longest gap of a healthy feed, in open minutes, which is also what it is allowed.
    fn allowance(self) -> Minute {
        if self == Self::Illiquid { 180 } else { 3 }
    }

    fn observer(self) -> Actor {
        if matches!(self, Self::London | Self::Fx) { "europe" } else { "rest" }.parse().unwrap()
    }
}

struct SimulatedFeed {
    key: FeedKey,
    market: Market,
    death: Range<Minute>,
    /// For each minute, the last event by then and the open minutes since.
    history: Vec<(Minute, Minute)>,
}

impl SimulatedFeed {
    fn new(market: Market, number: usize, random: &mut fastrand::Rng) -> Self {
        let death = match (market, number) {
            (Market::Crypto, 0) => minute(6, 3, 0)..minute(6, 5, 0),
            (Market::Crypto, 1) => minute(13, 20, 0)..END,
            // It does not come back from the maintenance.
            (Market::Maintained, 0) => MAINTENANCE.start..minute(3, 12, 0),
            // It dies ten minutes before the long weekend.
            (Market::NewYork, 0) => minute(4, 19, 50)..minute(8, 15, 0),
            // It fails to start in the hour that summer time moves.
            (Market::London, 0) => minute(9, 0, 0)..minute(9, 8, 0),
            // It dies while nobody is observing.
            (Market::London, 1) => minute(10, 13, 0)..minute(11, 9, 0),
            (Market::Fx, 0) => minute(7, 0, 0)..minute(8, 1, 0),
            (Market::Futures, 0) => minute(2, 20, 30)..minute(2, 23, 30),
            (Market::Illiquid, 0) => minute(9, 14, 0)..minute(11, 14, 0),
            _ => 0..0,
        };
        let mut history = Vec::with_capacity(END);
        let (mut last, mut age, mut gap) = (0, 0, 1);
        for now in 0..END {
            let is_maintained = market == Market::Maintained && MAINTENANCE.contains(&now);
            if market.is_open(now) && age >= gap && !death.contains(&now) && !is_maintained {
                (last, age, gap) = (now, 0, random.usize(1..=market.allowance()));
            }
            history.push((last, age));
            age += usize::from(market.is_open(now));
        }
        let key = FeedKey::new(format!("{market:?}"), "spot", format!("{number:03}"), "trades");
        Self { key, market, death, history }
    }

    fn is_stale(&self, now: Minute) -> bool {
        self.history[now].1 > self.market.allowance()
    }

    /// Returns whether its silence at `now` began with its planted death.
    fn is_dead(&self, now: Minute) -> bool {
        !self.death.is_empty() && self.death.start <= now && self.history[now].0 < self.death.start
    }

    fn declaration(&self) -> Declaration {
        let allowed_ms = self.market.allowance() as u64 * MINUTE;
        let mut declaration = Declaration::new(self.key.clone()).with_stale_after_ms(allowed_ms);
        declaration.calendar = self.market.calendar().map(|it| it.name);
        declaration
    }
}

struct Simulation {
    /// In key order.
    feeds: Vec<SimulatedFeed>,
    /// The minutes between two rounds of observations.
    step: Minute,
}

impl Simulation {
    fn new(step: Minute) -> Self {
        let random = &mut fastrand::Rng::with_seed(21);
        let mut feeds = Vec::new();
        for (market, count) in [
            (Market::Crypto, 130),
            (Market::Futures, 40),
            (Market::Fx, 60),
            (Market::Illiquid, 50),
            (Market::London, 60),
            (Market::Maintained, 40),
            (Market::NewYork, 120),
        ] {
            feeds.extend((0..count).map(|number| SimulatedFeed::new(market, number, random)));
        }
        Self { feeds, step }
    }

    fn stale_after(&self) -> Duration {
        Duration::from_mins(2 * self.step as u64)
    }

    /// Returns the last round by `now` that observed a market.
    fn last_round(&self, market: Market, now: Minute) -> Minute {
        let round = now - now % self.step;
        let is_missed = OBSERVER_OUTAGE.contains(&round) && market.observer().as_str() == "europe";
        if is_missed { self.last_round(market, OBSERVER_OUTAGE.start - 1) } else { round }
    }

    fn run(&self) -> Outcome {
        let rig = Rig::with(None, |it| it.with_observation_stale_after(self.stale_after()))?;
        rig.clock.set(time(0));
        for calendar in self.feeds.iter().filter_map(|it| it.market.calendar()) {
            rig.set_calendar(calendar).run()?;
        }
        rig.declare(self.feeds.iter().map(SimulatedFeed::declaration)).run()?;
        let maintained = FeedFilter::default().with_exchange("Maintained");
        let [from, until] = [MAINTENANCE.start, MAINTENANCE.end].map(time);
        rig.add_silence(maintained, Some(from), until, "new matching engine").run()?;

        let mut paged = BTreeSet::new();
        for now in (0..END).step_by(self.step) {
            rig.clock.set(time(now));
            self.observe(&rig, now)?;
            rig.store().run_until_idle()?;
            paged.extend(self.check(&rig, now)?);
        }
        let planted = self.feeds.iter().filter(|it| !it.death.is_empty());
        assert_eq!(paged, planted.map(|it| &it.key).collect());

        let mut announced = kinds(&delivered(&rig, Family::Presence, 0)?);
        announced.retain(|&it| it != EventKind::PresenceChanged);
        let expected =
            [EventKind::SilenceEnded, EventKind::ObserverLost, EventKind::ObserverReturned];
        assert_eq!(announced, expected);

        rig.clock.set(time(END));
        [0..END, minute(4, 19, 55)..minute(10, 14, 1)].into_iter().try_for_each(|window| {
            let query = UptimeQuery::new(time(window.start), time(window.end));
            let rows = rig.uptime(query)?;
            for (row, feed) in self.with_feeds(rows)? {
                self.check_uptime(&row, feed, window.clone());
            }
            Ok(())
        })
    }

    fn with_feeds<T>(&self, rows: Listing<T>) -> Result<impl Iterator<Item = (T, &SimulatedFeed)>> {
        let rows = rows.into_vec()?;
        assert_eq!(rows.len(), 500);
        Ok(rows.into_iter().zip(&self.feeds))
    }

    fn observe(&self, catalog: &Catalog, now: Minute) -> Result<()> {
        for market in [Market::Crypto, Market::London] {
            let own = self.feeds.iter().filter(|it| it.market.observer() == market.observer());
            let rows = own.map(|it| seen(it.key.clone(), time(it.history[now].0)));
            if self.last_round(market, now) == now {
                catalog.acting_as(market.observer()).observe(rows).run()?;
            }
        }
        Ok(())
    }

    /// Compares the check with the truth, and returns the feeds that fail it by their verdict.
    fn check(&self, catalog: &Catalog, now: Minute) -> Result<Vec<&FeedKey>> {
        let filter = PresenceFilter::default().with_observation_stale_after(self.stale_after());
        let mut paged = Vec::new();
        for (row, feed) in self.with_feeds(catalog.presence(filter)?)? {
            let observed = self.last_round(feed.market, now);
            let is_unobserved = now - observed > 2 * self.step;
            let is_silenced = feed.market == Market::Maintained && MAINTENANCE.contains(&now);
            let is_due = feed.is_dead(observed) && feed.is_stale(observed) && !is_silenced;
            assert_eq!(row.needs_attention(), is_due || is_unobserved, "at {now}: {row:?}");
            assert_eq!(row.open, feed.market.is_open(observed), "at {now}: {row:?}");
            paged.extend(is_due.then_some(&feed.key));
        }
        Ok(paged)
    }

    fn check_uptime(&self, row: &Uptime, feed: &SimulatedFeed, window: Range<Minute>) {
        let [mut up, mut down, mut unobserved, mut closed] = [0; 4];
        let mut outages: Vec<Range<UnixMs>> = Vec::new();
        for now in window {
            let observed = self.last_round(feed.market, now);
            if !feed.market.is_open(now) {
                closed += MINUTE;
            } else if now - observed >= 2 * self.step {
                unobserved += MINUTE;
            } else if !feed.is_stale(observed) {
                up += MINUTE;
            } else {
                down += MINUTE;
                let from =
                    outages.pop_if(|it| it.end == time(now)).map_or(time(now), |it| it.start);
                outages.push(from..time(now + 1));
            }
        }
        let totals = [row.up_ms, row.down_ms, row.unobserved_ms, row.closed_ms];
        assert_eq!((&row.key, totals), (&feed.key, [up, down, unobserved, closed]));
        assert_eq!(Vec::from_iter(row.outages.iter().map(|it| it.from..it.to)), outages);
    }
}

#[test]
fn the_check_fails_for_each_planted_death_and_nothing_else_and_uptime_is_the_truth() -> Outcome {
    // A prime number of minutes, so that the rounds fall at every distance from an open or a close.
    Simulation::new(47).run()
}

#[test]
#[ignore = "it records ten million observations, so run it in a release build"]
fn the_same_with_an_observation_each_minute() -> Outcome {
    Simulation::new(1).run()
}
