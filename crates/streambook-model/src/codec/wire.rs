//! Requests and their outcomes as bytes, for a member of a cluster that forwards writes.
//!
//! Unlike the JSON forms, these lose nothing: an error keeps its type, and a secret its value.
//!
//! The layouts of `Step`, `Command` and `NewStream` are part of the stored format, because logged
//! fingerprints hash them. So a new field must add no byte unless it is set.

use std::path::PathBuf;

use super::{DecodeError, Stored, primitives::write_text, stored_enum, stored_struct};
use crate::{internal::*, *};

/// Adds a request to the end of `out`.
pub fn write_request(request: &Request, out: &mut Vec<u8>) {
    request.write(out);
}

/// Adds the outcome of a request to the end of `out`.
pub fn write_outcome(outcome: &Result<Accepted, StepError>, out: &mut Vec<u8>) {
    outcome.write(out);
}

/// Reads any number of requests that [`write_request`] wrote.
///
/// # Errors
/// `invalid_argument`: the bytes are something else.
pub fn read_requests(bytes: &[u8]) -> Result<Vec<Request>> {
    read_all(bytes)
}

/// Reads any number of outcomes that [`write_outcome`] wrote.
///
/// # Errors
/// As [`read_requests`].
pub fn read_outcomes(bytes: &[u8]) -> Result<Vec<Result<Accepted, StepError>>> {
    read_all(bytes)
}

/// Returns an error as bytes.
pub fn write_error(error: &Error) -> Vec<u8> {
    super::encode(error)
}

/// Returns the error that [`write_error`] wrote, or one that says why it is unreadable.
pub fn read_error(bytes: &[u8]) -> Error {
    super::decode(bytes).unwrap_or_else(unreadable_message)
}

fn read_all<T: Stored>(mut bytes: &[u8]) -> Result<Vec<T>> {
    let mut values = Vec::new();
    while !bytes.is_empty() {
        values.push(T::read(&mut bytes).map_err(unreadable_message)?);
    }
    Ok(values)
}

fn unreadable_message(error: DecodeError) -> Error {
    Error::invalid(match error {
        DecodeError::Malformed(cause) => format!("another member's message is malformed: {cause}"),
        DecodeError::UnknownTag { of, tag } => {
            format!("another member runs a newer version: the {of} tag {tag} is unknown")
        }
    })
}

stored_struct!(Request { tenant, actor, reason, idempotency_key, dry_run, steps });
stored_struct!(StepError { step, error });
stored_struct!(Accepted { index, replies, warnings, repeated });
stored_struct!(NewStream {
    id,
    config,
    partitioning,
    schema,
    properties,
    materialization,
    exclusive_logical_name as added 0,
    protected as added 1,
    source_revision,
});
stored_struct!(TableCatalogUpdate {
    name,
    connection,
    properties,
    remove_connection,
    remove_properties,
});
stored_struct!(Amendment {
    kind,
    expected_cadence_ms,
    is_active,
    binding_id,
    stale_after_ms,
    stream,
    calendar,
});

stored_enum!(Command {
    0x01 => CreateTenant,
    0x02 => CheckRevision(revision),
    0x10 => RegisterTableCatalog(catalog),
    0x11 => UnregisterTableCatalog { name },
    0x12 => SetDefaultPolicy(policy),
    0x13 => UpdateTableCatalog(update),
    0x20 => CreateNamespace(namespace),
    0x21 => DropNamespace { name },
    0x22 => SetNamespaceProperties { name, properties },
    0x23 => RemoveNamespaceProperties { name, keys },
    0x24 => SetNamespacePolicy { name, policy },
    0x30 => CreateStream(stream),
    0x31 => IncreasePartitions { id, target },
    0x32 => ReplaceStreamProperties { id, properties, source_revision },
    0x33 => SetStreamPolicy { id, policy },
    0x34 => DropStream { id, purge },
    0x35 => SetStreamProtection { id, protected },
    0x36 => OverrideStreamProperties { id, properties },
    0x50 => Declare { declarations, sync },
    0x51 => Release { keys, binding },
    0x52 => ReleaseBinding(binding),
    0x53 => Observe(observations),
    0x54 => ObserveNow { observation, first_is_now, last_is_now },
    0x55 => Amend { feeds, amendment },
    0x56 => SetCalendar(calendar),
    0x57 => RemoveCalendar(name),
    0x58 => AddSilence { feeds, from, until },
    0x59 => EndSilence(id),
    0x5a => AddClosures { name, closed },
    0x60 => AcquireLease { consumer, subject, owner, duration_ms },
    0x61 => RenewLease { consumer, fence, duration_ms },
    0x62 => ReleaseLease { consumer, fence },
    0x63 => Checkpoint { consumer, fence, cursor, software_version },
    0x64 => RebuildConsumer(consumer),
    0x65 => ResumeConsumer(consumer),
    0x66 => RemoveConsumer(consumer),
    0x67 => RecordDiagnostic { follower, severity, index, message },
    0x68 => Quarantine { follower, index },
    0x69 => LiftQuarantine { follower, index },
    0x6a => CheckpointWithReceipt { consumer, fence, cursor, software_version, receipt },
    0x70 => Upkeep(upkeep),
    0x80 => KvPut { key, value, if_version, lease },
    0x81 => KvDelete { key, if_version },
    0x82 => KvCheck { key, if_version },
    0x83 => KvGrantLease { ttl_ms },
    0x84 => KvAcquire { key, value, ttl_ms },
    0x85 => KvKeepAlive(fence),
    0x86 => KvCheckLease(fence),
    0x87 => KvRevokeLease(fence),
});
stored_enum!(UpkeepCommand {
    0 => Finish { id, kind, log_ids },
    1 => RecordRebuild { projection, version, generation, through, digest },
    2 => Fork(cause),
    3 => RaiseFormat(format),
    4 => EndLapsedLease(fence),
    5 => NoticeLostObservers { keys, observed_before },
    6 => SetInlineSecrets { refused },
    7 => CreateToken { name, tenant, grant, hash },
    8 => RotateToken { name, hash, overlap_ms, in_file },
    9 => RevokeToken { name, in_file },
});

stored_enum!(Warning {
    0 => IgnoredField { field, layer },
    1 => UnknownVariable(variable),
    2 => InlineSecret(key),
    3 => AwaitsStorage(id),
    4 => LogicalNameChanged { from, to },
    5 => StepChangedNothing { step },
    6 => FeedsAhead { first, count },
    7 => UnregisteredCatalog(name),
});
stored_enum!(Layer { 0 => Default, 1 => Namespace, 2 => Stream });

stored_enum!(Error {
    0 => AlreadyExists { kind, name },
    1 => NoSuchTenant(name),
    2 => NoSuchNamespace(name),
    3 => NamespaceNotEmpty(name),
    4 => NoSuchStream(id),
    5 => StreamPermanentlyDeleted(id),
    6 => NoSuchConsumer(id),
    7 => NoSuchProjection(name),
    8 => InvalidArgument(message),
    9 => LimitExceeded { what, actual, limit },
    10 => Unsupported(message),
    11 => LogFenced(log),
    12 => VersionConflict { id, expected, actual },
    13 => IdempotencyConflict { key, first_at },
    14 => Lagging { projection, applied, required },
    15 => InvalidCursor(fault),
    16 => StaleFence { consumer, presented },
    17 => LeaseHeld { consumer, owner, expires_at },
    18 => ConsumerHeld(id),
    19 => Poisoned { follower, index, cause },
    20 => Closed(what),
    21 => TimedOut(what),
    22 => ReadOnly,
    23 => NoSuchStore(path),
    24 => Locked { path, holder },
    25 => Damaged { place, cause },
    26 => NewerFormat { place, cause },
    27 => OutcomeUnknown(cause),
    28 => WritesStopped(cause),
    29 => Io { action, cause, source },
    30 => Unavailable(cause),
    31 => KeyVersionConflict { key, expected, actual },
    32 => NoSuchLease(fence),
    33 => LogicalNameIsExclusive { id, name },
    34 => UpgradeRequired { required, current },
    35 => NoSuchCalendar(name),
    36 => CalendarInUse { name, feed },
    37 => StreamProtected(id),
    38 => NoSuchTableCatalog(name),
    39 => RevisionConflict { expected, actual },
    40 => ProofFailed(cause),
    41 => InlineSecretRefused { field },
    42 => OffsetConflict { log, expected, actual },
    43 => StaleEpoch { log, presented, highest },
    44 => StorageUnavailable(cause),
});
stored_enum!(ObjectKind {
    0 => Tenant, 1 => Namespace, 2 => Stream, 3 => TableCatalog, 4 => Path, 5 => LogicalName,
});
stored_enum!(CursorFault { 0 => Malformed, 1 => OtherStore, 2 => OtherScope, 3 => Future, 4 => Diverged });

impl Stored for Place {
    fn write(&self, out: &mut Vec<u8>) {
        fn tagged(tag: u8, value: &impl Stored, out: &mut Vec<u8>) {
            out.push(tag);
            value.write(out);
        }
        match self {
            Self::Entry(index) => tagged(0, index, out),
            Self::Row(key) => tagged(1, key, out),
            Self::File(path) => tagged(2, path, out),
            Self::Projection(name) => tagged(4, name, out),
            Self::Payload(log, offset) => {
                tagged(3, log, out);
                offset.write(out);
            }
        }
    }

    fn read(input: &mut &[u8]) -> Result<Self, DecodeError> {
        match u8::read(input)? {
            0 => Stored::read(input).map(Self::Entry),
            1 => Stored::read(input).map(Self::Row),
            2 => Stored::read(input).map(Self::File),
            3 => Ok(Self::Payload(Stored::read(input)?, Stored::read(input)?)),
            4 => Stored::read(input).map(Self::Projection),
            tag => Err(DecodeError::UnknownTag { of: "Place", tag }),
        }
    }
}

/// This byte precedes a pinned version, and differs from the tags of `Option`. No fingerprint
/// includes it.
const PINNED_VERSION: u8 = 2;

impl Stored for Step {
    fn write(&self, out: &mut Vec<u8>) {
        let Self { command, expected_version, is_pinned, origin: _ } = self;
        command.write(out);
        if *is_pinned {
            PINNED_VERSION.write(out);
        }
        expected_version.write(out);
    }

    fn read(input: &mut &[u8]) -> Result<Self, DecodeError> {
        let command = Stored::read(input)?;
        let is_pinned = input.first() == Some(&PINNED_VERSION);
        if is_pinned {
            *input = &input[1..];
        }
        Ok(Self { command, expected_version: Stored::read(input)?, is_pinned, origin: None })
    }
}

impl Stored for usize {
    fn write(&self, out: &mut Vec<u8>) {
        (*self as u64).write(out);
    }

    fn read(input: &mut &[u8]) -> Result<Self, DecodeError> {
        u64::read(input)?.try_into().map_err(|_| DecodeError::Malformed("a number is out of range"))
    }
}

impl Stored for Result<Accepted, StepError> {
    fn write(&self, out: &mut Vec<u8>) {
        self.is_ok().write(out);
        match self {
            Ok(accepted) => accepted.write(out),
            Err(error) => error.write(out),
        }
    }

    fn read(input: &mut &[u8]) -> Result<Self, DecodeError> {
        if bool::read(input)? {
            Accepted::read(input).map(Ok)
        } else {
            StepError::read(input).map(Err)
        }
    }
}

impl<T: Stored> Stored for Box<T> {
    fn write(&self, out: &mut Vec<u8>) {
        T::write(self, out);
    }

    fn read(input: &mut &[u8]) -> Result<Self, DecodeError> {
        T::read(input).map(Self::new)
    }
}

/// Only the text of another crate's error can reach another member.
impl Stored for Cause {
    fn write(&self, out: &mut Vec<u8>) {
        write_text(&self.to_string(), out);
    }

    fn read(input: &mut &[u8]) -> Result<Self, DecodeError> {
        String::read(input).map(|text| Self::new(text.into()))
    }
}

/// A path names a file on the other member and is only ever shown, so a lossy form is enough.
impl Stored for PathBuf {
    fn write(&self, out: &mut Vec<u8>) {
        write_text(&self.to_string_lossy(), out);
    }

    fn read(input: &mut &[u8]) -> Result<Self, DecodeError> {
        String::read(input).map(Self::from)
    }
}
