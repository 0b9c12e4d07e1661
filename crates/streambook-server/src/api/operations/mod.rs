//! Every route of the API, as a type that holds its arguments and does its work.
//!
//! These are public for the `streambook` command, and may change in any release. The doc comment of
//! a type or a field is its text in the OpenAPI document.

mod audit;
#[cfg(feature = "batch")]
mod batch;
mod browse;
#[cfg(feature = "cluster")]
mod cluster;
mod consume;
mod consumers;
mod diagnostics;
mod export;
mod history;
mod namespaces;
mod partitions;
mod policies;
mod presence;
mod status;
mod streams;
mod tenants;
mod watch;
mod worst_first;

#[cfg(feature = "batch")]
pub use self::batch::*;
#[cfg(feature = "cluster")]
pub use self::cluster::*;
pub(crate) use self::diagnostics::is_visible;
pub use self::{
    audit::*, browse::*, consume::*, consumers::*, diagnostics::*, export::*, history::*,
    namespaces::*, partitions::*, policies::*, presence::*, status::*, streams::*, tenants::*,
    watch::*,
};
pub use super::{
    route::{Dialogue, Flow, Input, Items, Lines, Operation},
    session::{Common, Origin, Page, Written},
};

pub(super) fn all() -> Vec<super::http::Endpoint> {
    let groups = [
        audit::endpoints,
        #[cfg(feature = "batch")]
        batch::endpoints,
        browse::endpoints,
        #[cfg(feature = "cluster")]
        cluster::endpoints,
        consume::endpoints,
        export::endpoints,
        consumers::endpoints,
        diagnostics::endpoints,
        history::endpoints,
        namespaces::endpoints,
        partitions::endpoints,
        policies::endpoints,
        presence::endpoints,
        status::endpoints,
        streams::endpoints,
        tenants::endpoints,
        watch::endpoints,
    ];
    groups.into_iter().flat_map(|group| group()).collect()
}

/// What every file of operations uses.
mod prelude {
    pub(super) use serde::{Deserialize, Serialize};
    pub(super) use utoipa::ToSchema;

    pub(super) use crate::api::{
        Result,
        http::Endpoint,
        route::{Operation, Route, Routed, Target},
        session::{Page, Session, Written},
        threads::Workload,
    };
}
