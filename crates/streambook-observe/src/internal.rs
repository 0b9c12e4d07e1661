//! What Streambook's own crates need from this one, beyond its public API.
//!
//! **Unstable.** Any release may change or remove anything here, so other programs must not use it.

pub use streambook_text::{
    Line, LineReader, When, near_matches, parse_duration, parse_time, parse_when,
};
