//! What must hold for an append to land.

use derive_setters::Setters;
pub use streambook_model::Epoch;

use crate::entry::Offset;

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
