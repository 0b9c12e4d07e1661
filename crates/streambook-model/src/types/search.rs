//! What a search looks for, and what it finds.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::keyword_enum;
use crate::{
    check::check_name,
    error::{Error, Result},
    ids::LogIndex,
    types::{FeedKey, LifecycleState, Presence, StreamIdentifier},
};

/// Part of a name. It matches in any case, and the spaces around it do not count.
///
/// ```
/// # use streambook_model::SearchText;
/// let text: SearchText = " eth-usd ".parse()?;
/// assert!(text.is_in("ETH-USDT") && !text.is_in("ETH USDT"));
/// # Ok::<(), streambook_model::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SearchText(String);

impl SearchText {
    /// Whether `name` contains this text.
    pub fn is_in(&self, name: &str) -> bool {
        fold_case(name).contains(&self.0)
    }

    /// The text as it is compared, in lower case.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// Refuses a text that is blank, or longer than a name.
impl FromStr for SearchText {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        check_name("text to search for", text)?;
        Ok(Self(fold_case(text)))
    }
}

/// Returns the form in which names are compared. Going through upper case makes `ß` equal `ss`, and
/// `ς` equal `σ`.
pub fn fold_case(name: &str) -> String {
    if name.is_ascii() {
        return name.to_ascii_lowercase();
    }
    name.chars().flat_map(char::to_uppercase).flat_map(char::to_lowercase).collect()
}

/// Something that a search has found.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[serde(tag = "kind", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Match {
    /// A namespace that has a record or a stream.
    #[non_exhaustive]
    Namespace {
        /// Its name.
        name: String,
    },
    /// A stream, found by its `NAMESPACE/NAME` or by its logical name.
    #[non_exhaustive]
    Stream {
        /// Its name.
        identifier: StreamIdentifier,
        /// Its logical name, unless that is its own name or holds a secret.
        logical_name: Option<String>,
        /// `creating`, `active` or `deleting`.
        state: LifecycleState,
    },
    /// A dropped stream, found by its `NAMESPACE/NAME`.
    #[non_exhaustive]
    Tombstone {
        /// The name that it had.
        identifier: StreamIdentifier,
    },
    /// A feed, found by its `EXCHANGE/MARKET_TYPE/SYMBOL/DATATYPE`.
    #[non_exhaustive]
    Feed {
        /// Its identity.
        key: FeedKey,
        /// Its verdict, unless it is undeclared, inactive or released.
        presence: Option<Presence>,
    },
}

keyword_enum! {
    /// A [`Match`] without its fields.
    pub enum MatchKind {
        /// A namespace.
        Namespace,
        /// A stream.
        Stream,
        /// A dropped stream.
        Tombstone,
        /// A feed.
        Feed,
    }
}

impl Match {
    /// Which variant this is.
    pub fn kind(&self) -> MatchKind {
        match self {
            Self::Namespace { .. } => MatchKind::Namespace,
            Self::Stream { .. } => MatchKind::Stream,
            Self::Tombstone { .. } => MatchKind::Tombstone,
            Self::Feed { .. } => MatchKind::Feed,
        }
    }

    /// Its whole name, with `/` between the parts.
    pub fn name(&self) -> String {
        match self {
            Self::Namespace { name } => name.clone(),
            Self::Stream { identifier, .. } | Self::Tombstone { identifier } => {
                identifier.to_string()
            }
            Self::Feed { key, .. } => key.to_string(),
        }
    }

    /// The logical name that a stream can be found by, besides its own.
    pub fn logical_name(&self) -> Option<&str> {
        let Self::Stream { logical_name, .. } = self else { return None };
        logical_name.as_deref()
    }

    /// Unstable: whether a search for `text` finds this.
    pub fn is_found_by(&self, text: &SearchText) -> bool {
        text.is_in(&self.name()) || self.logical_name().is_some_and(|it| text.is_in(it))
    }
}

/// The answer to a search.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Matches {
    /// The first matches of each kind, ordered by kind and then by name.
    pub items: Vec<Match>,
    /// The kinds that have more matches than are listed.
    pub more: Vec<MatchKind>,
    /// The log index that was searched.
    pub index: LogIndex,
}
