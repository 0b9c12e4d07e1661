//! What must hold for an append to land.

use std::{fmt, str::FromStr};

use derive_setters::Setters;
use serde::{Deserialize, Serialize};
use streambook_model::{Error, Result};

use crate::entry::Offset;

/// Ranks the writers of a log. Give each new writer a higher one, such as the fence token of its lease.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(transparent)]
pub struct Epoch(u64);

impl Epoch {
    /// The epoch of a log that has had no other.
    pub const ZERO: Self = Self(0);

    /// Wraps a plain number.
    pub const fn new(value: u64) -> Self {
        Self(value)
    }

    /// The plain number.
    pub const fn get(self) -> u64 {
        self.0
    }
}

impl fmt::Display for Epoch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for Epoch {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let invalid = |_| Error::invalid(format!("{text:?} is not an epoch of 0 or more"));
        text.parse().map(Self).map_err(invalid)
    }
}

/// What must hold for an append to land. The default always holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Setters)]
#[setters(prefix = "with_", strip_option)]
#[non_exhaustive]
pub struct Condition {
    /// The offset that the first record must get. Any other gives `version_conflict`, so an append
    /// whose outcome is unknown can be repeated.
    pub expected_offset: Option<Offset>,
    /// The writer's epoch. One below the log's highest gives `log_fenced`, and one above becomes the
    /// highest if the append lands. An append without one is not checked.
    pub epoch: Option<Epoch>,
}

impl Condition {
    /// Whether it asks for nothing.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}
