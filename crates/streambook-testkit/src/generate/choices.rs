//! Reads random choices from a tape of bytes.
//!
//! A tape is a run of turns, each a length byte and that many choices. So taking out or changing one
//! turn leaves the others as they were, which is what shrinking and fuzzing both need.

use super::Vocabulary;

/// The number of choices that proptest draws for one turn.
pub(super) const TURN_BYTES: usize = 96;

/// The choices of one turn. Once they run out, every choice is the first and simplest.
pub(super) struct Choices<'a> {
    bytes: &'a [u8],
    pub(super) vocabulary: &'a Vocabulary,
}

impl Default for Choices<'_> {
    fn default() -> Self {
        static EMPTY: Vocabulary = Vocabulary::new();
        Self { bytes: &[], vocabulary: &EMPTY }
    }
}

impl<'a> Choices<'a> {
    pub(super) fn turns(
        mut tape: &'a [u8],
        vocabulary: &'a Vocabulary,
    ) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            // Fuzzers insert long runs of zeros. Three equal turns show as much as hundreds.
            while tape.starts_with(&[0; 4]) {
                tape = &tape[1..];
            }
            let length = usize::from(*tape.split_off_first()?);
            tape.split_off(..length.min(tape.len())).map(|bytes| Self { bytes, vocabulary })
        })
    }

    /// Returns a number below `bound`. A smaller byte gives a smaller number.
    pub(super) fn below(&mut self, bound: usize) -> usize {
        usize::from(self.bytes.split_off_first().copied().unwrap_or(0)) * bound / 256
    }

    pub(super) fn one_in(&mut self, odds: usize) -> bool {
        self.below(odds) == odds - 1
    }

    pub(super) fn flip(&mut self) -> bool {
        self.one_in(2)
    }

    pub(super) fn pick<T: Clone>(&mut self, pool: &[T]) -> T {
        pool[self.below(pool.len())].clone()
    }

    /// Picks one of `items`, but sometimes none, so that the caller also tries what does not exist.
    pub(super) fn pick_usually<T>(&mut self, items: impl IntoIterator<Item = T>) -> Option<T> {
        let mut items = Vec::from_iter(items);
        if items.is_empty() || self.one_in(6) {
            return None;
        }
        Some(items.swap_remove(self.below(items.len())))
    }

    /// Mostly picks one of an embedder's `words`, if there are any. One byte cannot tell more than 256
    /// apart, so this takes two.
    pub(super) fn word<T: Clone>(&mut self, words: &[T]) -> Option<T> {
        if words.is_empty() || self.one_in(4) {
            return None;
        }
        let fraction = self.below(256) << 8 | self.below(256);
        Some(words[(fraction * words.len()) >> 16].clone())
    }

    /// Returns a value one time in `odds`.
    pub(super) fn maybe<T>(&mut self, odds: usize, make: impl FnOnce(&mut Self) -> T) -> Option<T> {
        self.one_in(odds).then(|| make(self))
    }

    pub(super) fn maybe_of<T: Clone>(&mut self, pool: &[T]) -> Option<T> {
        self.maybe(2, |choices| choices.pick(pool))
    }

    pub(super) fn up_to<T>(&mut self, most: usize, mut make: impl FnMut(&mut Self) -> T) -> Vec<T> {
        (0..self.below(most + 1)).map(|_| make(self)).collect()
    }
}

/// Builds a tape from its turns. Trailing zeros are dropped, since they are the default choice.
pub(super) fn join(turns: &[Vec<u8>]) -> Vec<u8> {
    let mut tape = Vec::new();
    for turn in turns {
        let length = turn.iter().rposition(|&choice| choice != 0).map_or(0, |last| last + 1);
        tape.push(length as u8);
        tape.extend(&turn[..length]);
    }
    tape
}
