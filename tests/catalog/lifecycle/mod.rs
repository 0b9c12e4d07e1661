//! The catalog's contract, case by case.
//!
//! A case runs on each kind of storage, unless it has to fail or hold a call to the storage.

mod attribution;
mod creating;
mod dropping;
mod growing;
mod logs;
mod namespaces;
mod policies;
