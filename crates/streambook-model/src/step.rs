//! One command of a request, and errors that say which of several was at fault.

use std::fmt;

use crate::{
    command::Command,
    error::Error,
    ids::{Actor, MetadataVersion, StoreId, TenantName},
    secrets::redact_text,
};

/// A command, and the version that its stream must be at.
///
/// One that `Mutation::into_step` made is refused by any other tenant or store.
#[derive(Clone, Debug, Eq)]
#[non_exhaustive]
pub struct Step {
    /// What to do.
    pub command: Command,
    /// With this set, any other version is a `version_conflict`.
    pub expected_version: Option<MetadataVersion>,
    /// Whether a server chose that version, so that an idempotency key does not cover it.
    pub(crate) is_pinned: bool,
    /// Where the step came from. It is checked before the step is sent, and is no part of the
    /// step's bytes or equality.
    pub(crate) origin: Option<Box<StepOrigin>>,
}

/// The store, tenant, actor and reason of the mutation that a step was made from. The entry that
/// commits the step must match them.
#[derive(Clone, derive_more::Debug, PartialEq, Eq)]
pub struct StepOrigin {
    /// The store that it was made for.
    pub store: StoreId,
    /// The tenant that it was made for.
    pub tenant: TenantName,
    /// The actor of its catalog, unless that was the store's own.
    pub actor: Option<Actor>,
    /// The reason that its method took as an argument.
    #[debug("{:?}", reason.as_deref().map(redact_text))]
    pub reason: Option<String>,
}

impl From<Command> for Step {
    fn from(command: Command) -> Self {
        Self { command, expected_version: None, is_pinned: false, origin: None }
    }
}

impl PartialEq for Step {
    fn eq(&self, other: &Self) -> bool {
        let Self { command, expected_version, is_pinned, origin: _ } = self;
        *command == other.command
            && *expected_version == other.expected_version
            && *is_pinned == other.is_pinned
    }
}

/// Why a write failed, and at which of its steps.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StepError {
    /// The step's position, from 0. There is none if the write had only one, or failed as a whole.
    pub step: Option<usize>,
    /// What went wrong.
    pub error: Error,
}

impl StepError {
    /// Converts this into an [`Error`] of the same variant. An error that is only text may not say
    /// which record it is about, so its message gains the step's position.
    // This is not a `From`, because a second conversion into `Error` would break type inference at
    // callers' `?`.
    pub fn into_error(self) -> Error {
        let Some(step) = self.step.map(name) else { return self.error };
        match self.error {
            Error::InvalidArgument(text) => Error::InvalidArgument(format!("{step}: {text}")),
            Error::Unsupported(text) => Error::Unsupported(format!("{step}: {text}")),
            Error::LimitExceeded { what, actual, limit } => {
                Error::LimitExceeded { what: format!("{what} at {step}"), actual, limit }
            }
            error => error,
        }
    }
}

impl From<Error> for StepError {
    fn from(error: Error) -> Self {
        Self { step: None, error }
    }
}

impl fmt::Display for StepError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.step {
            Some(step) => write!(f, "{}: {}", name(step), self.error),
            None => self.error.fmt(f),
        }
    }
}

impl std::error::Error for StepError {}

pub(crate) fn name(position: usize) -> String {
    format!("step {position} (counting from 0)")
}

/// The methods of [`Step`] that only Streambook's own crates may call.
pub trait StepInternals {
    /// Expects a version that a server chose, and that an idempotency key therefore does not cover.
    fn pin_to(&mut self, version: MetadataVersion);

    /// What the step was made for, if it was made from a mutation.
    fn origin(&self) -> Option<&StepOrigin>;

    /// Records what the step was made for.
    fn set_origin(&mut self, origin: StepOrigin);
}

impl StepInternals for Step {
    fn pin_to(&mut self, version: MetadataVersion) {
        self.expected_version = Some(version);
        self.is_pinned = true;
    }

    fn origin(&self) -> Option<&StepOrigin> {
        self.origin.as_deref()
    }

    fn set_origin(&mut self, origin: StepOrigin) {
        self.origin = Some(Box::new(origin));
    }
}

/// The methods of [`StepError`] that only Streambook's own crates may call.
pub trait StepErrorInternals {
    /// Attributes `error` to the step at `position` among `count`. A lone step is not named.
    fn at(position: usize, count: usize, error: Error) -> Self;
}

impl StepErrorInternals for StepError {
    fn at(position: usize, count: usize, error: Error) -> Self {
        Self { step: (count > 1).then_some(position), error }
    }
}
