//! Checks that a [`LogStorage`] keeps its contract. Run it from a test of your own storage.
//!
//! ```
//! use streambook_data::{MemoryLogStorage, conformance};
//!
//! let storage = MemoryLogStorage::new();
//! conformance::check(&storage)?;
//! conformance::check_restart(|| Ok(storage.clone()))?;
//! conformance::check_shared(|| Ok(storage.clone()))?;
//! # Ok::<(), conformance::Violation>(())
//! ```
//!
//! The checks block, and poll their calls outside any runtime, as Streambook does. A call that is
//! not complete after two minutes is a violation.
//!
//! # What they write
//!
//! To reach the [limits](crate::limits) of a read, [`check`] writes 88 MiB in six entries, and
//! 100,001 entries of one byte with 5,000 in flight. It hard-trims these afterwards. All other rules
//! together write at most a few thousand small entries, and leave them there.
//!
//! Each rule uses a random store id. A storage with a [single writer](crate::SingleWriter) belongs to
//! one store, so there the checks take over as a fixed store of their own, and use random log ids.
//! Give them a place that no real store has used or will use. They can run there in any order.

mod conditions;
mod cursors;
mod entries;
mod expect;
mod fencing;
mod limits;
mod purge;
mod restart;
mod shared;
mod single_writer;
mod test_log;

use std::time::Duration;

use self::{expect::Outcome, test_log::TestLog};
use crate::storage::LogStorage;

/// A rule that a storage broke.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the storage breaks the rule that {rule}: {detail}")]
#[non_exhaustive]
pub struct Violation {
    /// The rule.
    pub rule: &'static str,
    /// What was expected, and what happened.
    pub detail: String,
}

/// The name of a rule, and its check, which gets a new log.
type Rule = (&'static str, fn(&TestLog<'_>) -> Outcome);

/// Checks every rule that needs only one instance and no restart.
///
/// The rules of fencing and deleting apply if the storage claims durable fencing. Those of
/// [`append_if`](LogStorage::append_if) and [`replace_cursor`](LogStorage::replace_cursor) apply
/// unless the method gives `unsupported`.
///
/// # Errors
/// The first rule that is broken.
pub fn check(storage: &dyn LogStorage) -> Result<(), Violation> {
    take_over(storage)?;
    // Other rules read with limits, so those are checked first.
    let mut rules =
        [limits::REQUEST_RULES, entries::RULES, cursors::RULES, conditions::RULES].concat();
    if storage.capabilities().durable_fencing {
        rules.extend([fencing::RULES, purge::RULES].concat());
    }
    // These write the most, so a storage that breaks another rule fails before them.
    rules.extend(limits::SIZE_RULES);
    for (rule, check) in rules {
        check_rule(rule, || check(&TestLog::fresh(storage)?))?;
    }
    Ok(())
}

/// Checks that entries, trims, epochs, cursors, fences and deletes survive a restart. `open` is
/// called twice and must reach the same data. The first storage is dropped before the second call.
///
/// # Errors
/// Something did not survive, or something that was removed came back.
pub fn check_restart<Storage: LogStorage>(
    open: impl FnMut() -> streambook_model::Result<Storage>,
) -> Result<(), Violation> {
    check_rule("acknowledged writes survive a restart", || restart::survives(open))
}

/// Runs two live instances against each other, as the members of a cluster do. `open` is called
/// twice and must reach the same data.
///
/// A storage with a [single writer](LogStorage::single_writer) must pass from one instance to the
/// other without losing a write. A [shareable](crate::Capabilities::shareable) one must act as one
/// storage through both, and its [`listen`](LogStorage::listen) must complete within 10 seconds of
/// the other's write.
///
/// # Errors
/// The first rule that is broken. A storage that claims neither way of sharing breaks one.
pub fn check_shared<Storage: LogStorage>(
    mut open: impl FnMut() -> streambook_model::Result<Storage>,
) -> Result<(), Violation> {
    let (first, second) =
        check_rule("two instances can be open at once", || Ok((open()?, open()?)))?;
    if first.single_writer().is_some() {
        return single_writer::check(&first, &second);
    }
    if first.capabilities().shareable {
        return shared::check(&first, &second);
    }
    Err(Violation {
        rule: "a storage in a cluster is shareable or has a single writer",
        detail: "it claims neither `Capabilities::shareable` nor `single_writer`".to_owned(),
    })
}

/// Checks that a [delete](LogStorage::delete) removes the bytes of entries and cursors. No call of
/// the trait can tell that from hiding them well.
///
/// `is_stored` says whether some 32 random bytes occur anywhere in the storage's files or objects.
/// It must find them before the delete, and no longer once `delay` has passed after it. `delay` is
/// the one that the storage states, or else zero.
///
/// # Errors
/// The bytes are still there, or `is_stored` does not find those that must be.
pub fn check_purge(
    storage: &dyn LogStorage,
    delay: Duration,
    is_stored: impl FnMut(&[u8]) -> bool,
) -> Result<(), Violation> {
    take_over(storage)?;
    check_rule("a delete frees the space of entries and cursors", || {
        purge::frees_space(&TestLog::fresh(storage)?, delay, is_stored)
    })
}

fn take_over(storage: &dyn LogStorage) -> Result<(), Violation> {
    check_rule("a single writer can take over", || {
        test_log::take_over(storage, test_log::new_claim()?)
    })
}

/// Runs `check`, and reports its failure as a violation of `rule`.
fn check_rule<T>(rule: &'static str, check: impl FnOnce() -> Outcome<T>) -> Result<T, Violation> {
    check().map_err(|detail| Violation { rule, detail: detail.to_string() })
}
