//! Runs a whole script through the model and through the real decisions and appliers.

use streambook_model::{UnixMs, internal::MemoryState};

use super::{Mismatch, Model, compare, queries::Queries};
use crate::generate::script::{Script, Turn};

/// Views are compared only this often, since running every query costs far more than a request
/// does.
const TURNS_BETWEEN_VIEWS: usize = 16;

impl Model {
    /// The number of checks that [`fuzz`](Self::fuzz) chooses from.
    pub const CHECKS: usize = Queries::ALL.len() + 2;

    /// Sends `script` to a [`MemoryState`], and compares each reply, and now and then each view.
    /// Its entries must also replay to the very same rows.
    ///
    /// # Errors
    /// The first difference.
    pub fn check_script(script: &Script) -> Result<(), Mismatch> {
        check_replay(script)?;
        let mut model = Self::new(script.requirements, script.format);
        let mut live = MemoryState::new(script.requirements, script.format);
        for turns in script.turns.chunks(TURNS_BETWEEN_VIEWS) {
            model.check_replies(&mut live, turns)?;
            let now = last_time(turns);
            model.tenants().try_for_each(|tenant| model.check_view(&live.view(tenant), now))?;
        }
        Ok(())
    }

    /// Makes one of the checks of [`check_script`](Self::check_script), as the first byte of `input`
    /// chooses, so that a fuzzer gets through many more inputs. The rest of `input` is the tape.
    ///
    /// # Errors
    /// The first difference.
    pub fn fuzz(input: &[u8]) -> Result<(), Mismatch> {
        let Some((&choice, tape)) = input.split_first() else { return Ok(()) };
        let (script, model) = Script::with_model(tape, &Default::default());
        let mut live = MemoryState::new(script.requirements, script.format);
        match usize::from(choice) % Self::CHECKS {
            0 => Self::new(script.requirements, script.format)
                .check_replies(&mut live, &script.turns),
            1 => check_replay(&script),
            choice => {
                for Turn { now, request } in &script.turns {
                    // Scripts include requests that are meant to be refused.
                    live.execute(request.clone(), *now).ok();
                }
                let now = last_time(&script.turns);
                let queries = Queries::ALL[choice - 2];
                model.tenants().try_for_each(|it| model.check_queries(&live.view(it), now, queries))
            }
        }
    }

    fn check_replies(&mut self, live: &mut MemoryState, turns: &[Turn]) -> Result<(), Mismatch> {
        turns.iter().try_for_each(|Turn { now, request }| {
            let outcome = live.execute(request.clone(), *now);
            self.check_reply(request, *now, &outcome.map(|(accepted, _)| accepted))
        })
    }
}

fn check_replay(script: &Script) -> Result<(), Mismatch> {
    let mut live = MemoryState::new(script.requirements, script.format);
    let mut replayed = live.clone();
    script.turns.iter().try_for_each(|Turn { now, request }| {
        let entry = live.execute(request.clone(), *now).ok().and_then(|(_, entry)| entry);
        let replay = entry.iter().try_for_each(|entry| replayed.apply(entry).map(drop));
        compare(
            || format!("do live and replayed rows agree after {request:?}"),
            Ok(true),
            replay.map(|()| replayed == live),
        )
    })
}

fn last_time(turns: &[Turn]) -> UnixMs {
    turns.last().map_or(UnixMs::default(), |turn| turn.now)
}
