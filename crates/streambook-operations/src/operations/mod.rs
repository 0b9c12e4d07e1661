//! Every operation of the API, as a type that holds its arguments and does its work.
//!
//! The doc comment of a type or a field is its text in the OpenAPI document. To be served, an
//! operation must also be listed in `api/endpoints.rs` of `streambook-server`.

mod audit;
mod batch;
mod browse;
mod calendars;
mod check;
#[cfg(feature = "cluster")]
mod cluster;
mod consume;
mod consumers;
mod diagnostics;
mod documents;
mod entries;
mod export;
mod history;
mod kv;
mod longest_silence;
mod namespaces;
mod partitions;
mod policies;
mod prelude;
mod presence;
mod proofs;
mod search;
mod secrets;
mod silences;
mod status;
mod streams;
mod tables;
mod tenants;
mod tokens;
mod visibility;
mod watch;
mod worst_first;

#[cfg(feature = "cluster")]
pub use self::cluster::*;
pub use self::{
    audit::*, batch::*, browse::*, calendars::*, check::*, consume::*, consumers::*,
    diagnostics::*, documents::*, entries::*, export::*, history::*, kv::*, namespaces::*,
    partitions::*, policies::*, presence::*, proofs::*, search::*, secrets::*, silences::*,
    status::*, streams::*, tables::*, tenants::*, tokens::*, visibility::is_follower_visible,
    watch::*,
};
