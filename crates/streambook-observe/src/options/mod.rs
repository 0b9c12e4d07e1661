//! The options of a run. Every value parses from the text of its flag.

pub(crate) mod observe;
pub(crate) mod pattern;
pub(crate) mod values;
