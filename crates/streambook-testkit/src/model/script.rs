//! Runs a whole script through the model and through the real decisions and appliers.

use streambook_model::{Entry, UnixMs, internal::MemoryState};

use super::{Mismatch, Model, compare};
use crate::generate::script::{Script, Turn};

/// Views are compared only this often, since running every query costs far more than a request
/// does.
const TURNS_BETWEEN_VIEWS: usize = 16;

impl Model {
    /// Sends `script` to a [`MemoryState`], and compares each reply, and now and then each view.
    /// Its entries must also replay to the very same rows.
    ///
    /// # Errors
    /// The first difference.
    pub fn check_script(script: &Script) -> Result<(), Mismatch> {
        let mut model = Self::new(script.requirements);
        let mut live = MemoryState::new(script.requirements);
        let mut replayed = live.clone();
        for turns in script.turns.chunks(TURNS_BETWEEN_VIEWS) {
            for Turn { now, request } in turns {
                let outcome = live.execute(request.clone(), *now);
                let entry = outcome.as_ref().ok().and_then(|(_, entry)| entry.clone());
                model.check_reply(request, *now, &outcome.map(|(accepted, _)| accepted))?;
                let replay = |entry: &Entry| replayed.apply(entry).map(drop);
                let agrees = entry.iter().try_for_each(replay).map(|()| replayed == live);
                compare(
                    || format!("do live and replayed rows agree after {request:?}"),
                    Ok(true),
                    agrees,
                )?;
            }
            let now = turns.last().map_or(UnixMs::default(), |turn| turn.now);
            model.tenants().try_for_each(|tenant| model.check_view(&live.view(tenant), now))?;
        }
        Ok(())
    }
}
