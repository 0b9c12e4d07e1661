//! Many rounds of one kind, each from its own seed.

use std::{env, fmt, thread};

use super::{Bug, Plan, report::Phase, round::ChildOutcome, run};
use crate::Outcome;

/// Runs only the round with this seed.
const SEED: &str = "STREAMBOOK_CRASH_SEED";
/// Starts the rounds from this seed rather than from 0.
const FIRST_SEED: &str = "STREAMBOOK_CRASH_FIRST_SEED";

/// Runs rounds until `hits` faults have hit, and prints a summary. `expect` adds the series' own
/// assertions to the checks that every round makes.
pub fn series(
    hits: usize,
    plan: impl Fn(u64) -> Plan,
    expect: impl Fn(&Plan, &[ChildOutcome]) -> Outcome,
) {
    let seed_in = |name| {
        env::var(name)
            .ok()
            .map(|it| it.parse().unwrap_or_else(|_| panic!("{name} is not a number")))
    };
    let seeds = match (seed_in(SEED), seed_in(FIRST_SEED).unwrap_or(0)) {
        (Some(seed), _) => seed..=seed,
        (None, first) => first..=u64::MAX,
    };
    let name = thread::current().name().unwrap_or_default().to_owned();
    let mut tally = Tally::default();
    for seed in seeds {
        let plan = plan(seed);
        match run(&plan).and_then(|outcomes| expect(&plan, &outcomes).map(|()| outcomes)) {
            Ok(outcomes) => tally.add(&outcomes),
            Err(cause) => panic!(
                "{cause}\nwith {} writers and {:?} storage. To replay it:\n\
                 {SEED}={seed} ./x cargo test -p streambook --test crash -- --include-ignored --exact {name}",
                plan.writers, plan.storage
            ),
        }
        assert!(tally.missed <= tally.hit + 10, "most faults never hit: {tally}");
        if tally.hit >= hits {
            break;
        } else if tally.rounds.is_multiple_of(25) {
            println!("{name}, so far: {tally}");
        }
    }
    println!("{name}: {tally}");
}

/// Plants a bug, and requires one of the first rounds to fail with this symptom.
pub fn assert_caught(bug: &Bug, symptom: &str, plan: impl Fn(u64) -> Plan) {
    let mut others = Vec::new();
    for seed in 0..20 {
        match run(&Plan { bug: Some(bug.clone()), ..plan(seed) }).map_err(|it| it.to_string()) {
            Err(cause) if cause.contains(symptom) => return println!("seed {seed}: {cause}"),
            outcome => others.extend(outcome.err()),
        }
    }
    panic!("{bug:?} never showed as {symptom:?}. The rounds failed with {others:#?}");
}

#[derive(Default)]
struct Tally {
    rounds: usize,
    hit: usize,
    missed: usize,
    /// The faults that hit, by the [`Phase`] in which the child ended.
    phases: [usize; 3],
    acknowledged: usize,
    landed: usize,
    unfinished: usize,
    errors: usize,
    power_cuts: usize,
    bytes_lost: u64,
}

impl Tally {
    fn add(&mut self, outcomes: &[ChildOutcome]) {
        self.rounds += 1;
        for outcome in outcomes {
            self.hit += usize::from(outcome.was_hit);
            self.missed += usize::from(!outcome.was_hit);
            self.phases[outcome.phase as usize] += usize::from(outcome.was_hit);
            self.acknowledged += outcome.acknowledged;
            self.landed += outcome.findings.landed;
            self.unfinished += usize::from(outcome.findings.had_unfinished_work);
            self.errors += outcome.failures.len();
            self.power_cuts += usize::from(outcome.was_hit && outcome.bytes_lost.is_some());
            self.bytes_lost += outcome.bytes_lost.unwrap_or(0);
        }
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { rounds, hit, missed, acknowledged, landed, unfinished, errors, .. } = self;
        let [opening, working, closing] =
            [Phase::Opening, Phase::Working, Phase::Closing].map(|it| self.phases[it as usize]);
        write!(
            f,
            "{hit} faults hit in {rounds} rounds, and {missed} came too late; children ended \
             {opening} opening, {working} working, {closing} closing; {acknowledged} operations \
             acknowledged, {landed} landed unacknowledged, {errors} errors; {unfinished} recoveries \
             had lifecycle work; {} power cuts took {} unsynced bytes",
            self.power_cuts, self.bytes_lost
        )
    }
}
