//! The stable code of each kind of error.

use serde::{Deserialize, Serialize};

use super::Error;

/// The kind of an [`Error`]. Its snake-case name is the code that scripts see.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    Deserialize,
    strum::Display,
    strum::IntoStaticStr,
    strum::EnumString,
    strum::VariantNames,
)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[strum(parse_err_ty = Error, parse_err_fn = crate::types::unknown_keyword::<Self>)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the variant of `Error` with the same name explains each")]
pub enum ErrorCode {
    AlreadyExists,
    NoSuchTenant,
    NoSuchNamespace,
    NamespaceNotEmpty,
    NoSuchStream,
    StreamPermanentlyDeleted,
    NoSuchConsumer,
    NoSuchProjection,
    InvalidArgument,
    LimitExceeded,
    Unsupported,
    LogFenced,
    VersionConflict,
    IdempotencyConflict,
    Lagging,
    InvalidCursor,
    StaleFence,
    LeaseHeld,
    ConsumerHeld,
    Poisoned,
    Closed,
    TimedOut,
    ReadOnly,
    NoSuchStore,
    Locked,
    Damaged,
    NewerFormat,
    OutcomeUnknown,
    Unavailable,
    WritesStopped,
    Io,
    NoSuchLease,
    UpgradeRequired,
    NoSuchCalendar,
    CalendarInUse,
    StreamProtected,
    NoSuchTableCatalog,
    ProofFailed,
}

// The check of compatibility compares signatures as text, and a release had this lifetime's name.
impl<'_enum> From<&'_enum Error> for ErrorCode {
    fn from(error: &'_enum Error) -> Self {
        match error {
            Error::AlreadyExists { .. } | Error::LogicalNameIsExclusive { .. } => {
                Self::AlreadyExists
            }
            Error::NoSuchTenant(_) => Self::NoSuchTenant,
            Error::NoSuchNamespace(_) => Self::NoSuchNamespace,
            Error::NamespaceNotEmpty(_) => Self::NamespaceNotEmpty,
            Error::NoSuchStream(_) => Self::NoSuchStream,
            Error::StreamPermanentlyDeleted(_) => Self::StreamPermanentlyDeleted,
            Error::NoSuchConsumer(_) => Self::NoSuchConsumer,
            Error::NoSuchProjection(_) => Self::NoSuchProjection,
            Error::InvalidArgument(_) | Error::InlineSecretRefused { .. } => Self::InvalidArgument,
            Error::LimitExceeded { .. } => Self::LimitExceeded,
            Error::Unsupported(_) => Self::Unsupported,
            Error::LogFenced(_) | Error::StaleEpoch { .. } => Self::LogFenced,
            Error::VersionConflict { .. }
            | Error::KeyVersionConflict { .. }
            | Error::OffsetConflict { .. }
            | Error::RevisionConflict { .. } => Self::VersionConflict,
            Error::IdempotencyConflict { .. } => Self::IdempotencyConflict,
            Error::Lagging { .. } => Self::Lagging,
            Error::InvalidCursor(_) => Self::InvalidCursor,
            Error::StaleFence { .. } => Self::StaleFence,
            Error::LeaseHeld { .. } => Self::LeaseHeld,
            Error::ConsumerHeld(_) => Self::ConsumerHeld,
            Error::Poisoned { .. } => Self::Poisoned,
            Error::Closed(_) => Self::Closed,
            Error::TimedOut(_) => Self::TimedOut,
            Error::ReadOnly => Self::ReadOnly,
            Error::NoSuchStore(_) => Self::NoSuchStore,
            Error::Locked { .. } => Self::Locked,
            Error::Damaged { .. } => Self::Damaged,
            Error::NewerFormat { .. } => Self::NewerFormat,
            Error::OutcomeUnknown(_) => Self::OutcomeUnknown,
            Error::Unavailable(_) | Error::StorageUnavailable(_) => Self::Unavailable,
            Error::WritesStopped(_) => Self::WritesStopped,
            Error::Io { .. } => Self::Io,
            Error::NoSuchLease(_) => Self::NoSuchLease,
            Error::UpgradeRequired { .. } => Self::UpgradeRequired,
            Error::NoSuchCalendar(_) => Self::NoSuchCalendar,
            Error::CalendarInUse { .. } => Self::CalendarInUse,
            Error::StreamProtected(_) => Self::StreamProtected,
            Error::NoSuchTableCatalog(_) => Self::NoSuchTableCatalog,
            Error::ProofFailed(_) => Self::ProofFailed,
        }
    }
}

impl From<Error> for ErrorCode {
    fn from(error: Error) -> Self {
        Self::from(&error)
    }
}

impl ErrorCode {
    /// True when the request was checked and refused, and false when it could not be carried out.
    pub fn is_refusal(self) -> bool {
        !matches!(
            self,
            Self::Closed
                | Self::TimedOut
                | Self::NoSuchStore
                | Self::Locked
                | Self::Damaged
                | Self::NewerFormat
                | Self::OutcomeUnknown
                | Self::Unavailable
                | Self::WritesStopped
                | Self::Io
        )
    }
}
