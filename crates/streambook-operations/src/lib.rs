//! The operations of Streambook's API: the arguments, the work and the problems of each.
//!
//! Internal to Streambook: any release may change anything here. Depend on `streambook-server`,
//! which re-exports what is stable.
//!
//! Each operation is a type, such as [`CreateStream`]. Its fields are the arguments, its
//! [`Route`](route::Route) says where it is served and to whom, and one of the traits in
//! [`operation`] does its work in a [`Session`](session::Session). This crate opens no port and
//! sends no request: `streambook-server` and `streambook-client` carry these types over HTTP.

pub mod backend;
pub mod caller;
pub mod cost;
pub mod json;
pub mod limits;
pub mod memory;
pub mod operation;
#[allow(missing_docs, reason = "a doc comment in here becomes part of the OpenAPI document")]
mod operations;
pub mod page;
pub mod pool;
pub mod problem;
pub mod route;
pub mod session;
pub mod socket;
pub mod threads;
pub mod token_file;
pub mod wire;

pub use self::operations::*;
