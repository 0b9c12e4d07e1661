//! Errors, as RFC 9457 problems.

use std::fmt;

use axum::{
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use serde::{Deserialize, Serialize};
use streambook::{Error, ErrorCode, Follower, LogIndex, Place, StepError};
use utoipa::ToSchema;

use crate::Caller;

pub(crate) const PROBLEM_JSON: &str = "application/problem+json";

/// Why a request failed. Its `detail` names no path on the server and no other tenant's data.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Problem {
    #[serde(rename = "type")]
    #[schema(inline)]
    kind: AboutBlank,
    /// The phrase of the status.
    title: Box<str>,
    /// The HTTP status.
    pub status: u16,
    /// What scripts should match on.
    pub code: Code,
    /// What went wrong, for people.
    pub detail: String,
    /// The entry that is damaged or poisoned or, for `lagging`, the last that was applied.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub index: Option<LogIndex>,
    /// The operation of an atomic write that was refused, counted from 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step: Option<u32>,
    /// The whole story, when `detail` must leave some of it out.
    #[serde(skip)]
    private: Option<Box<str>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
enum AboutBlank {
    #[serde(rename = "about:blank")]
    It,
}

/// The kind of a [`Problem`]: one of the library's codes, or one that only a server has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Code {
    /// The token is missing or unknown.
    Unauthorized,
    /// The caller may not do this.
    Forbidden,
    /// There is no such record, and the library has no error for that.
    NotFound,
    /// There is no such path.
    NoSuchRoute,
    /// The path does not take this method.
    MethodNotAllowed,
    /// The server is at one of its limits. Try again shortly.
    TooManyRequests,
    /// A client could not reach its server, or lost it.
    Unreachable,
    /// A bug in the server.
    Internal,
    /// An error of the library.
    #[serde(untagged)]
    Store(ErrorCode),
}

impl utoipa::PartialSchema for Code {
    fn schema() -> utoipa::openapi::RefOr<utoipa::openapi::Schema> {
        String::schema()
    }
}

impl ToSchema for Code {}

impl Code {
    /// True when the request was judged and turned down; false when it could not be carried out.
    pub fn is_refusal(self) -> bool {
        match self {
            Self::Store(code) => code.is_refusal(),
            Self::TooManyRequests | Self::Unreachable | Self::Internal => false,
            _ => true,
        }
    }

    fn status(self) -> StatusCode {
        use ErrorCode::*;
        match self {
            Self::Unauthorized => StatusCode::UNAUTHORIZED,
            Self::Forbidden => StatusCode::FORBIDDEN,
            Self::NotFound
            | Self::NoSuchRoute
            | Self::Store(
                NoSuchTenant | NoSuchNamespace | NoSuchStream | NoSuchConsumer | NoSuchProjection,
            ) => StatusCode::NOT_FOUND,
            Self::MethodNotAllowed => StatusCode::METHOD_NOT_ALLOWED,
            Self::TooManyRequests => StatusCode::TOO_MANY_REQUESTS,
            Self::Store(StreamPermanentlyDeleted) => StatusCode::GONE,
            Self::Store(VersionConflict) => StatusCode::PRECONDITION_FAILED,
            Self::Store(InvalidArgument | LimitExceeded | InvalidCursor) => {
                StatusCode::UNPROCESSABLE_ENTITY
            }
            Self::Store(code) if code.is_refusal() => StatusCode::CONFLICT,
            Self::Internal | Self::Store(Damaged | NewerFormat | Io) => {
                StatusCode::INTERNAL_SERVER_ERROR
            }
            Self::Unreachable | Self::Store(_) => StatusCode::SERVICE_UNAVAILABLE,
        }
    }
}

/// As in JSON.
impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl From<ErrorCode> for Code {
    fn from(code: ErrorCode) -> Self {
        Self::Store(code)
    }
}

impl PartialEq<ErrorCode> for Code {
    fn eq(&self, code: &ErrorCode) -> bool {
        *self == Self::Store(*code)
    }
}

impl Problem {
    /// A problem with the usual status of its code.
    pub fn new(code: impl Into<Code>, detail: impl Into<String>) -> Self {
        let (code, detail, kind) = (code.into(), detail.into(), AboutBlank::It);
        let blank = Self {
            kind,
            title: "".into(),
            status: 0,
            code,
            detail,
            index: None,
            step: None,
            private: None,
        };
        blank.with_status(code.status())
    }

    /// The same with another status.
    #[must_use]
    pub fn with_status(self, status: StatusCode) -> Self {
        let title = status.canonical_reason().unwrap_or_default().into();
        Self { status: status.as_u16(), title, ..self }
    }

    pub(crate) fn invalid(detail: impl Into<String>) -> Self {
        Self::new(ErrorCode::InvalidArgument, detail)
    }

    /// As `caller` may see it: in full if it is on this machine. Otherwise the rest is logged.
    pub(crate) fn shown_to(mut self, caller: &Caller) -> Self {
        match self.private.take() {
            Some(whole) if caller.is_local() => self.detail = whole.into(),
            Some(whole) => tracing::error!(cause = %whole, "a request failed"),
            None => {}
        }
        self
    }
}

/// What stands in for a message that may hold a path, a row's key or an applier's own words.
fn public_detail(error: &Error) -> Option<String> {
    let summary = match error {
        Error::Damaged { place: place @ (Place::Entry(_) | Place::Payload(..)), .. } => {
            format!("{place} is damaged")
        }
        Error::Damaged { .. } => "the store is damaged".to_owned(),
        Error::NewerFormat { .. } => "the store was written by a newer version".to_owned(),
        Error::AlreadyExists { kind: streambook::ObjectKind::Path, .. } => {
            "a file already exists".to_owned()
        }
        Error::Poisoned { follower, index, .. } if !matches!(follower, Follower::Consumer(_)) => {
            format!("{follower} stopped at index {index}")
        }
        Error::OutcomeUnknown(_) => {
            "the outcome is unknown, so retry later with the same idempotency key".to_owned()
        }
        Error::WritesStopped(_) => "writes are stopped until the store is reopened".to_owned(),
        Error::Io { .. } | Error::NoSuchStore(_) | Error::Locked { .. } => {
            "the storage failed".to_owned()
        }
        _ => return None,
    };
    Some(summary + "; the server's log has the cause")
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let mut problem = Self::new(error.code(), error.to_string());
        if let Some(detail) = public_detail(&error) {
            problem.private = Some(std::mem::replace(&mut problem.detail, detail).into());
        }
        problem.index = match error {
            Error::Damaged { place: Place::Entry(index), .. }
            | Error::Poisoned { index, .. }
            | Error::Lagging { applied: index, .. } => Some(index),
            _ => None,
        };
        problem
    }
}

impl Problem {
    /// Names the operation of an atomic write that this is about.
    pub(crate) fn at_step(self, step: usize) -> Self {
        let detail = format!("operations[{step}]: {}", self.detail);
        Self { detail, step: step.try_into().ok(), ..self }
    }

    pub(crate) fn of_step(StepError { step, error, .. }: StepError) -> Self {
        match step {
            Some(step) => Self::from(error).at_step(step),
            None => error.into(),
        }
    }
}

/// The whole message, which may name paths. Responses carry only `detail`.
impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.private.as_deref().unwrap_or(&self.detail))
    }
}

impl std::error::Error for Problem {}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let body = serde_json::to_string(&self).unwrap_or_default();
        let mut response = (status, [(header::CONTENT_TYPE, PROBLEM_JSON)], body).into_response();
        let advice = match status {
            StatusCode::UNAUTHORIZED => Some((header::WWW_AUTHENTICATE, "Bearer")),
            StatusCode::TOO_MANY_REQUESTS => Some((header::RETRY_AFTER, "1")),
            _ => None,
        };
        let advice = advice.map(|(name, value)| (name, HeaderValue::from_static(value)));
        response.headers_mut().extend(advice);
        response
    }
}
