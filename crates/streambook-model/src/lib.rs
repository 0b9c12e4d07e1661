//! Streambook's types, commands, events and appliers, with no storage and no I/O.

mod clock;
mod error;
mod ids;
pub mod limits;
pub mod secrets;
mod types;

pub use self::{clock::*, error::*, ids::*, types::*};
