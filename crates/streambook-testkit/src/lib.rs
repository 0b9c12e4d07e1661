//! Tests and fuzzes Streambook appliers, with no store and no RocksDB.
//!
//! [`Laws`] runs an applier over generated logs, and shrinks any that breaks it:
//!
//! ```
//! # use streambook_model as streambook;
//! use streambook::{Applier, BoxError, Entry, Event, Key, KeyRange, Rows};
//! use streambook_testkit::Laws;
//!
//! struct Drops;
//!
//! impl Applier for Drops {
//!     fn name(&self) -> &str { "drops" }
//!     fn version(&self) -> u32 { 1 }
//!     fn apply(&self, entry: &Entry, rows: &mut Rows<'_>) -> Result<(), BoxError> {
//!         for event in &entry.events {
//!             if let Event::StreamDropped { stream } = event {
//!                 let key = Key::new(b'd').text(&entry.tenant).stream(&stream.identifier);
//!                 let drops: u32 = rows.get(&key)?.unwrap_or(0);
//!                 rows.put(key, &(drops + 1))?;
//!             }
//!         }
//!         Ok(())
//!     }
//! }
//!
//! Laws::new(|| Drops)
//!     .with_invariant(|_log, rows| {
//!         let all = rows.values::<u32>(&KeyRange::all(), usize::MAX)?;
//!         assert!(all.iter().all(|(_, drops)| *drops == 1), "a stream was dropped twice");
//!         Ok(())
//!     })
//!     .check()?;
//! # Ok::<(), streambook_testkit::Failure>(())
//! ```
//!
//! A [`Vocabulary`] puts an embedder's own properties and keys into those logs. [`LogBuilder`] writes
//! a log by hand, and [`generate`] makes random ones.
//!
//! The crate `streambook` re-exports every type of `streambook_model` that is needed here.

mod builder;
pub mod generate;
pub mod internal;
mod laws;
mod model;

pub use self::{
    builder::LogBuilder,
    generate::Vocabulary,
    laws::{Failure, Law, Laws},
};
