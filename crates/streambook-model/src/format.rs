//! The version of what a store holds.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A version of the stored format. A store keeps its format until it is upgraded, so that an older
/// release can still open it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[serde(transparent)]
pub struct Format(pub(crate) u8);

impl Format {
    /// The format of the first release.
    pub const V1: Self = Self(1);
    /// Adds keys, leases on keys, exclusive logical names, receipts in checkpoints, trimming,
    /// calendars, silences, and the events about observers.
    pub const V2: Self = Self(2);
    /// The format of a new store, and the newest that this release reads.
    pub const LATEST: Self = Self::V2;
    /// The formats that this release reads, oldest first.
    pub const ALL: &[Self] = &[Self::V1, Self::V2];

    /// The plain number.
    pub const fn get(self) -> u32 {
        self.0 as u32
    }

    /// The format with this number, if this release reads it.
    pub fn known(number: u32) -> Option<Self> {
        Self::ALL.iter().copied().find(|format| format.get() == number)
    }
}

/// What names no format comes from the first release.
impl Default for Format {
    fn default() -> Self {
        Self::V1
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
