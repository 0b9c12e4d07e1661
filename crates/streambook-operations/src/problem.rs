//! Errors, as RFC 9457 problems.

use std::fmt;

use http::StatusCode;
use serde::{Deserialize, Serialize};
use streambook::{Error, ErrorCode, Follower, LogIndex, Place, StepError};
use utoipa::ToSchema;

/// The media type of a [`Problem`].
pub const PROBLEM_JSON: &str = "application/problem+json";

/// The result of an operation.
pub type Result<T, E = Problem> = std::result::Result<T, E>;

/// Why a request failed. Its `detail` names no path on the server and no other tenant's data.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Problem {
    #[serde(rename = "type")]
    kind: ProblemType,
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
    /// The full message, if `detail` must leave some of it out.
    #[serde(skip)]
    pub(crate) full_detail: Option<Box<str>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
enum ProblemType {
    #[serde(rename = "about:blank")]
    AboutBlank,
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
    /// Returns true if the request was refused, and false if it could not be carried out.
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
                NoSuchTenant | NoSuchNamespace | NoSuchStream | NoSuchConsumer | NoSuchProjection
                | NoSuchLease | NoSuchCalendar | NoSuchTableCatalog,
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

/// Prints the code as it is spelled in JSON.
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
    /// Returns a problem with the usual status of its code.
    pub fn new(code: impl Into<Code>, detail: impl Into<String>) -> Self {
        let code = code.into();
        let blank = Self {
            kind: ProblemType::AboutBlank,
            title: "".into(),
            status: 0,
            code,
            detail: detail.into(),
            index: None,
            step: None,
            full_detail: None,
        };
        blank.with_status(code.status())
    }

    /// Returns the same problem with another status.
    #[must_use]
    pub fn with_status(self, status: StatusCode) -> Self {
        let title = status.canonical_reason().unwrap_or_default().into();
        Self { status: status.as_u16(), title, ..self }
    }

    /// Names the operation of an atomic write that this problem is about.
    pub(crate) fn at_step(self, step: usize) -> Self {
        let detail = format!("operations[{step}]: {}", self.detail);
        Self { detail, step: step.try_into().ok(), ..self }
    }

    pub(crate) fn from_step_error(StepError { step, error, .. }: StepError) -> Self {
        match step {
            Some(step) => Self::from(error).at_step(step),
            None => error.into(),
        }
    }
}

/// Returns a problem with the code `invalid_argument`.
pub fn invalid_argument(detail: impl Into<String>) -> Problem {
    Problem::new(ErrorCode::InvalidArgument, detail)
}

/// Returns the record, or `not_found` if the library gave `None`.
pub(crate) fn or_not_found<T>(record: Option<T>, what: &str) -> Result<T> {
    record.ok_or_else(|| Problem::new(Code::NotFound, format!("there is no such {what}")))
}

/// Returns a replacement for a message that may hold a path, a row's key or an applier's own words.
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
            "the outcome is unknown, so retry later with the same idempotency key, or an append with \
             the same expected offset".to_owned()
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
            problem.full_detail = Some(std::mem::replace(&mut problem.detail, detail).into());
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

/// Prints the full message, which may name paths. Responses carry only `detail`.
impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.full_detail.as_deref().unwrap_or(&self.detail))
    }
}

impl std::error::Error for Problem {}

#[cfg(feature = "axum")]
impl axum_core::response::IntoResponse for Problem {
    fn into_response(self) -> axum_core::response::Response {
        use http::{HeaderValue, header};

        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let body = serde_json::to_string(&self).unwrap_or_default();
        let mut response = (status, [(header::CONTENT_TYPE, PROBLEM_JSON)], body).into_response();
        let headers = response.headers_mut();
        if status == StatusCode::UNAUTHORIZED {
            headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        } else if status == StatusCode::TOO_MANY_REQUESTS {
            headers.insert(header::RETRY_AFTER, HeaderValue::from_static("1"));
        }
        response
    }
}
