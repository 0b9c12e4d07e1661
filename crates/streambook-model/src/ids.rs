//! Positions, ids and names, each with a type of its own.

use std::{fmt, str::FromStr, sync::Arc, time::Duration};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error as _};

use crate::{
    check::{check_name, whole_ms},
    error::{Error, Result},
};

macro_rules! number {
    ($(#[$doc:meta])* $name:ident) => {
        number! { $(#[$doc])* $name, derive(Serialize, Deserialize) }
    };
    ($(#[$doc:meta])* $name:ident, $serde:meta) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[$serde]
        #[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
        #[serde(transparent)]
        pub struct $name(u64);

        impl $name {
            /// Wraps a plain number.
            pub const fn new(value: u64) -> Self {
                Self(value)
            }

            /// The plain number.
            pub const fn get(self) -> u64 {
                self.0
            }

            /// The value after this one.
            pub const fn next(self) -> Self {
                Self(self.0.saturating_add(1))
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }

        impl FromStr for $name {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self> {
                let invalid = |_| Error::invalid(format!("{text:?} is not a whole number of 0 or more"));
                text.parse().map(Self).map_err(invalid)
            }
        }
    };
}

macro_rules! bytes {
    ($(#[$doc:meta])* $name:ident, $length:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema), schema(value_type = String))]
        pub struct $name([u8; $length]);

        impl $name {
            /// Wraps plain bytes.
            pub const fn from_bytes(bytes: [u8; $length]) -> Self {
                Self(bytes)
            }

            /// The plain bytes.
            pub const fn as_bytes(&self) -> &[u8; $length] {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&hex::encode(self.0))
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{}({self})", stringify!($name))
            }
        }

        impl FromStr for $name {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self> {
                let mut bytes = [0; $length];
                let invalid = |_| Error::invalid(format!("{text:?} is not {} hex digits", 2 * $length));
                hex::decode_to_slice(text, &mut bytes).map_err(invalid)?;
                Ok(Self(bytes))
            }
        }

        serde_as_text!($name);
    };
}

macro_rules! name {
    ($(#[$doc:meta])* $name:ident, $what:literal) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema), schema(value_type = String))]
        pub struct $name(Arc<str>);

        impl $name {
            /// Checks and wraps a name.
            ///
            /// # Errors
            /// The name is empty, or longer than [`NAME_BYTES_MAX`](crate::limits::NAME_BYTES_MAX).
            pub fn new(name: impl AsRef<str>) -> Result<Self> {
                check_name($what, name.as_ref())?;
                Ok(Self(name.as_ref().into()))
            }

            /// The plain text.
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl AsRef<str> for $name {
            fn as_ref(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }

        impl FromStr for $name {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self> {
                Self::new(text)
            }
        }

        serde_as_text!($name);
    };
}

/// Serializes a type through its `Display` and `FromStr`.
macro_rules! serde_as_text {
    ($name:ident) => {
        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(D::Error::custom)
            }
        }
    };
}
pub(crate) use serde_as_text;

number! {
    /// The position of an entry in the source log. The first is 1; zero means "before the first".
    LogIndex
}
number! {
    /// Identifies one partition's log. Unique in a store, opaque, and never reused.
    LogId
}
number! {
    /// The version of a stream's record. It rises with every write to that record.
    MetadataVersion
}
number! {
    /// Names one lease, of a consumer or on keys. Tokens only rise, and are never reused.
    FenceToken
}
number! {
    /// Counts the rebuilds of a projection or a consumer.
    Generation
}
number! {
    /// Identifies a silence in its tenant. The first is 1.
    SilenceId
}
number! {
    /// Milliseconds since 1970-01-01T00:00:00Z. As input, RFC 3339 with an offset is accepted too.
    UnixMs, derive(Serialize)
}

bytes! {
    /// Covers one entry's stored bytes and, through its predecessor, everything before it.
    ChainHash, 32
}
bytes! {
    /// A BLAKE3 hash of some content, such as all rows of a projection.
    Digest, 32
}
bytes! {
    /// The hash of a bearer token's secret.
    TokenHash, 32
}
bytes! {
    /// Identifies a store. Its hash chain starts from this.
    StoreId, 16
}
bytes! {
    /// Identifies the mutation that made an entry.
    MutationId, 16
}

name! {
    /// Names one catalog in a store.
    TenantName, "tenant name"
}
name! {
    /// Who asked for a write.
    Actor, "actor"
}
name! {
    /// The deployment that owns a declaration.
    BindingId, "binding id"
}
name! {
    /// Names a calendar.
    CalendarName, "calendar name"
}
name! {
    /// Names a follower of the log that keeps a durable checkpoint.
    ConsumerId, "consumer id"
}
name! {
    /// Names the process that holds a lease.
    Owner, "owner"
}
name! {
    /// Names a projection.
    ProjectionName, "projection name"
}
name! {
    /// Makes a retry of a mutation return the first reply, instead of applying twice.
    IdempotencyKey, "idempotency key"
}

impl LogIndex {
    /// Before the first entry.
    pub const ZERO: Self = Self(0);

    /// How many entries lie after `earlier`, through this one.
    pub const fn since(self, earlier: Self) -> u64 {
        self.0.saturating_sub(earlier.0)
    }

    /// The index before this one, or zero.
    pub const fn previous(self) -> Self {
        Self(self.0.saturating_sub(1))
    }
}

impl UnixMs {
    /// The milliseconds from `earlier` to this time; 0 if `earlier` is later.
    pub const fn since(self, earlier: Self) -> u64 {
        self.0.saturating_sub(earlier.0)
    }

    /// This time, `duration` later.
    pub fn plus(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(whole_ms(duration)))
    }

    /// Writes this time for a message, in both of the forms in which it may have been given.
    pub(crate) fn describe(self) -> String {
        match self.0.try_into().map(jiff::Timestamp::from_millisecond) {
            Ok(Ok(time)) => format!("{time} ({self})"),
            _ => self.to_string(),
        }
    }
}

/// Formats a time in RFC 3339, in UTC.
pub fn format_time(at: UnixMs) -> String {
    match at.0.try_into().map(jiff::Timestamp::from_millisecond) {
        Ok(Ok(time)) => format!("{time:.3}"),
        _ => at.to_string(),
    }
}

impl TenantName {
    /// Whether this is the tenant `default`, which every store has without set-up.
    pub fn is_default(&self) -> bool {
        self.as_str() == "default"
    }
}

impl Default for TenantName {
    fn default() -> Self {
        Self("default".into())
    }
}

impl Default for Actor {
    fn default() -> Self {
        Self("streambook".into())
    }
}

impl ProjectionName {
    pub(crate) fn of_built_in(name: &'static str) -> Self {
        Self(name.into())
    }
}

/// An index and the chain hash there, which together name one history up to that entry.
///
/// Its text form, `INDEX:HASH`, is an *anchor*: kept elsewhere, it proves later that nothing up to
/// that entry was rewritten or cut off.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
pub struct Position {
    /// The entry's index.
    pub index: LogIndex,
    /// The chain hash through that entry.
    pub hash: ChainHash,
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.index, self.hash)
    }
}

impl FromStr for Position {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let invalid =
            || Error::invalid(format!("{text:?} is not an anchor of the form INDEX:HASH"));
        let (index, hash) = text.trim().split_once(':').ok_or_else(invalid)?;
        Ok(Self { index: index.parse()?, hash: hash.parse()? })
    }
}

/// The methods of [`Position`] that only Streambook's own crates may call.
pub trait PositionInternals {
    /// Where the chain of a store starts, before its first entry.
    fn genesis(store: StoreId) -> Self;

    /// The position of the entry after this one, whose stored bytes are `body`.
    fn followed_by(&self, body: &[u8]) -> Self;
}

impl PositionInternals for Position {
    fn genesis(store: StoreId) -> Self {
        let hash = blake3::derive_key("streambook chain 1", store.as_bytes());
        Self { index: LogIndex::ZERO, hash: ChainHash(hash) }
    }

    fn followed_by(&self, body: &[u8]) -> Self {
        let hash = blake3::keyed_hash(self.hash.as_bytes(), body);
        Self { index: self.index.next(), hash: ChainHash(hash.into()) }
    }
}
