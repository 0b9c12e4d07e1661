//! What every applier must obey, and the search for a log on which one does not.

mod failure;
mod replay;

use std::fmt;

use proptest::test_runner::{Config, RngSeed, TestCaseError, TestError, TestRunner};
use streambook_model::{Applier, BoxError, Entry, RowSource, internal::catch_panic};

pub use self::failure::{Failure, Law};
use self::{
    failure::Violation,
    replay::{Schedule, Trace},
};
use crate::generate::{self, Vocabulary, script::Script};

type Invariant = Box<dyn Fn(&[Entry], &dyn RowSource) -> Result<(), BoxError>>;

const SHRINK_STEPS_MAX: u32 = 20_000;

/// Checks an applier against every [`Law`]. The crate's front page has an example.
pub struct Laws {
    make: Box<dyn Fn() -> Box<dyn Applier>>,
    /// Each invariant, with whether it also holds for arbitrary events.
    invariants: Vec<(Invariant, bool)>,
    vocabulary: Vocabulary,
    seed: u64,
    cases: u32,
    turns: usize,
}

impl Laws {
    /// Prepares to check the applier that `make` returns. It is called again wherever a process
    /// would restart.
    pub fn new<A: Applier>(make: impl Fn() -> A + 'static) -> Self {
        let make = Box::new(move || Box::new(make()) as _);
        Self {
            make,
            invariants: Vec::new(),
            vocabulary: Vocabulary::new(),
            seed: 0,
            cases: 64,
            turns: 48,
        }
    }

    /// Adds a condition on the log so far and the rows, which must hold after each entry of a log
    /// that commands produce. It fails by an error or a panic.
    #[must_use]
    pub fn with_invariant(
        mut self,
        holds: impl Fn(&[Entry], &dyn RowSource) -> Result<(), BoxError> + 'static,
    ) -> Self {
        self.invariants.push((Box::new(holds), false));
        self
    }

    /// Adds a condition that must hold for arbitrary events too. In the log that it is shown, an
    /// entry that the applier refused has no events.
    #[must_use]
    pub fn with_invariant_for_any_events(
        mut self,
        holds: impl Fn(&[Entry], &dyn RowSource) -> Result<(), BoxError> + 'static,
    ) -> Self {
        self.invariants.push((Box::new(holds), true));
        self
    }

    /// Has the generated logs use the properties, keys and namespaces that the applier looks for.
    #[must_use]
    pub fn with_vocabulary(self, vocabulary: Vocabulary) -> Self {
        Self { vocabulary, ..self }
    }

    /// Chooses other logs. The default is 0, and one seed always gives the same ones.
    #[must_use]
    pub fn with_seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// How many logs of each sort [`check`](Self::check) tries. The default is 64.
    #[must_use]
    pub fn with_cases(self, cases: u32) -> Self {
        Self { cases, ..self }
    }

    /// The most requests that make one log. The default is 48.
    #[must_use]
    pub fn with_turns(self, turns: usize) -> Self {
        Self { turns, ..self }
    }

    /// Tries logs that commands produce, and logs of arbitrary events.
    ///
    /// # Errors
    /// A law is broken. The failure holds the shortest log found that still breaks one.
    pub fn check(&self) -> Result<(), Failure> {
        let config = Config {
            cases: self.cases,
            rng_seed: RngSeed::Fixed(self.seed),
            max_shrink_iters: SHRINK_STEPS_MAX,
            failure_persistence: None,
            ..Config::default()
        };
        // The failure is kept from the run itself, since an applier that is not deterministic may
        // not fail again.
        let smallest = std::cell::RefCell::new(None);
        let outcome = TestRunner::new(config).run(&generate::tapes(self.turns), |tape| {
            self.check_tape_unshrunk(&tape).map_err(|failure| {
                smallest.replace(Some(failure));
                TestCaseError::fail("a law is broken")
            })
        });
        match (smallest.into_inner(), outcome) {
            (Some(failure), _) => Err(self.shrink(failure).with_seed(self.seed)),
            (None, Ok(())) => Ok(()),
            (None, Err(TestError::Abort(why) | TestError::Fail(why, _))) => {
                Err(Violation::before_any_entry(why).into_failure(&[]).with_seed(self.seed))
            }
        }
    }

    /// Tries the two logs that `tape` makes.
    ///
    /// # Errors
    /// A law is broken. The failure's log leaves out the requests that it can do without.
    pub fn check_tape(&self, tape: &[u8]) -> Result<(), Failure> {
        self.check_tape_unshrunk(tape).map_err(|failure| self.shrink(failure))
    }

    /// Tries one log in one way, as the first byte of `input` chooses, so that a fuzzer gets through
    /// many more inputs than with [`check_tape`](Self::check_tape). The rest of `input` is the tape.
    /// This is the whole body of a fuzz target.
    ///
    /// # Errors
    /// A law is broken.
    pub fn fuzz(&self, input: &[u8]) -> Result<(), Failure> {
        let Some((&choice, tape)) = input.split_first() else { return Ok(()) };
        let is_arbitrary = choice % 2 == 1;
        let log = match is_arbitrary {
            true => self.vocabulary.arbitrary_log(tape),
            false => self.vocabulary.log(tape),
        };
        let schedules = Schedule::all(log.len());
        let chosen = schedules[usize::from(choice / 2) % schedules.len()];
        let checked = self.check_laws(&log, is_arbitrary, &[chosen]);
        checked.map_err(|violation| violation.into_failure(&log).with_tape(tape))
    }

    /// Tries a log that commands produced, so that the applier must accept every entry.
    ///
    /// # Errors
    /// A law is broken.
    pub fn check_log(&self, log: &[Entry]) -> Result<(), Failure> {
        self.check_laws(log, false, &Schedule::all(log.len()))
            .map_err(|violation| violation.into_failure(log))
    }

    /// Tries any gapless log. The applier may refuse an entry, which is then skipped as if it were
    /// quarantined, but it must do so every time.
    ///
    /// # Errors
    /// A law is broken.
    pub fn check_arbitrary_log(&self, log: &[Entry]) -> Result<(), Failure> {
        self.check_laws(log, true, &Schedule::all(log.len()))
            .map_err(|violation| violation.into_failure(log))
    }

    fn check_tape_unshrunk(&self, tape: &[u8]) -> Result<(), Failure> {
        (self.check_log(&self.vocabulary.log(tape)))
            .and_then(|()| self.check_arbitrary_log(&self.vocabulary.arbitrary_log(tape)))
            .map_err(|failure| failure.with_tape(tape))
    }

    /// Takes needless requests and steps out of a failure's log. Shrinking a tape leaves some, since
    /// the choices of a later request depend on what the earlier ones did.
    fn shrink(&self, mut failure: Failure) -> Failure {
        let Some(tape) = failure.tape.clone() else { return failure };
        let (mut script, _) = Script::with_model(&tape, &self.vocabulary);
        loop {
            let fails = |it: Script| self.check_log(&it.log()).err().map(|failure| (it, failure));
            let Some(simpler) = script.simplifications().find_map(fails) else {
                return failure.with_tape(&tape);
            };
            (script, failure) = simpler;
        }
    }

    fn check_laws(
        &self,
        log: &[Entry],
        is_arbitrary: bool,
        schedules: &[Schedule],
    ) -> Result<(), Violation> {
        let trace = Trace::record(&*self.make, log)?;
        let mut applied = Vec::with_capacity(log.len());
        for (entry, snapshot) in log.iter().zip(trace.snapshots()) {
            applied.push(entry.clone());
            match (&snapshot.refusal, applied.last_mut()) {
                (Some(_), Some(skipped)) if is_arbitrary => skipped.events.clear(),
                (Some(cause), _) => return Err(Violation::new(Law::Total, entry, cause)),
                (None, _) => {}
            }
            for (holds, is_for_any_events) in &self.invariants {
                if is_arbitrary && !is_for_any_events {
                    continue;
                }
                catch_panic(|| holds(&applied, &snapshot.rows))
                    .map_err(|cause| Violation::new(Law::Invariant, entry, cause))?;
            }
        }
        for &schedule in schedules {
            trace.compare(&*self.make, log, schedule)?;
        }
        Ok(())
    }
}

impl fmt::Debug for Laws {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { seed, cases, turns, .. } = self;
        (f.debug_struct("Laws").field("seed", seed).field("cases", cases).field("turns", turns))
            .finish_non_exhaustive()
    }
}
