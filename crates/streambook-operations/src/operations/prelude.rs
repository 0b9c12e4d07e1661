//! The names that nearly every file of operations uses.

pub(super) use serde::{Deserialize, Serialize};
pub(super) use utoipa::ToSchema;

pub(super) use crate::{
    caller::{CallerInternals, Grant},
    operation::{AsyncOperation, ItemStream, Operation, Routed, ServerStream},
    page::Page,
    problem::{Problem, Result, invalid_argument, or_not_found},
    route::{Audience, Method, Route, Target},
    session::{Session, Written},
    threads::Workload,
};
