//! What Streambook's own crates need from this one, beyond its public API.
//!
//! **Unstable.** Any release may change or remove anything here, so other programs must not use it.

#[cfg(feature = "cluster")]
pub use crate::listen::{shared::serve_with_peers, startup::StartupRouter};
pub use crate::{api::handler::router as api_router, listen::server::options_for_address};
