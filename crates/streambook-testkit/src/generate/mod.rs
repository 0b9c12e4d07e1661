//! Random requests and logs, for proptest and for fuzzers.
//!
//! Everything here is a function of a *tape* of bytes, so one generator serves both: proptest draws
//! and shrinks tapes, and a fuzzer mutates them. Any bytes are a tape, and smaller bytes give simpler
//! values. Names come from small pools that are made to collide: `a`, `ab`, `a/b` and `a\0`. A
//! [`Vocabulary`] adds an embedder's own.

mod choices;
mod commands;
mod events;
mod policies;
pub(crate) mod script;
mod values;
mod vocabulary;

use proptest::{
    collection::vec,
    prelude::{Strategy, any},
};
use streambook_model::Entry;

pub use self::vocabulary::Vocabulary;
use self::{choices::TURN_BYTES, script::scripts};

/// A gapless log of arbitrary events, most of which no command would produce there.
pub fn arbitrary_log(tape: &[u8]) -> Vec<Entry> {
    Vocabulary::new().arbitrary_log(tape)
}

/// Tapes for up to `turns` requests or entries.
pub fn tapes(turns: usize) -> impl Strategy<Value = Vec<u8>> {
    vec(vec(any::<u8>(), TURN_BYTES), 0..=turns.saturating_add(1))
        .prop_map(|turns| choices::join(&turns))
}

/// Logs that commands produce, of up to `entries` entries.
pub fn logs(entries: usize) -> impl Strategy<Value = Vec<Entry>> {
    scripts(entries).prop_map(|script| script.log())
}

/// Logs of up to `entries` entries, as [`arbitrary_log`] makes them.
pub fn arbitrary_logs(entries: usize) -> impl Strategy<Value = Vec<Entry>> {
    tapes(entries).prop_map(move |tape| arbitrary_log(&tape).into_iter().take(entries).collect())
}
