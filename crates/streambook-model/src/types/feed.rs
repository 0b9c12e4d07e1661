//! How one feed, or a group of them, is named.

use std::fmt;

use derive_setters::Setters;
use serde::{Deserialize, Serialize};

use crate::{check::check_name, error::Result};

const FIELD_NAMES: [&str; 4] = ["exchange", "market_type", "symbol", "datatype"];

/// Identifies a feed: the subject of one declaration and one observation. Compared exactly.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct FeedKey {
    /// The venue, such as `binance`.
    pub exchange: String,
    /// The market type, such as `spot` or `perp`.
    pub market_type: String,
    /// The instrument, such as `BTCUSDT`.
    pub symbol: String,
    /// The kind of data, such as `trades` or `book`.
    pub datatype: String,
}

impl FeedKey {
    /// Identifies a feed.
    pub fn new(
        exchange: impl Into<String>,
        market_type: impl Into<String>,
        symbol: impl Into<String>,
        datatype: impl Into<String>,
    ) -> Self {
        Self {
            exchange: exchange.into(),
            market_type: market_type.into(),
            symbol: symbol.into(),
            datatype: datatype.into(),
        }
    }

    /// The four fields, in key order.
    pub fn fields(&self) -> [&str; 4] {
        [&self.exchange, &self.market_type, &self.symbol, &self.datatype]
    }

    /// Checks the four fields.
    ///
    /// # Errors
    /// One is empty or too long.
    pub fn validate(&self) -> Result<()> {
        FIELD_NAMES.into_iter().zip(self.fields()).try_for_each(|(name, it)| check_name(name, it))
    }

    /// Whether each field that is given, in key order, equals this key's.
    pub(crate) fn has_fields(&self, wanted: [Option<&str>; 4]) -> bool {
        let mut pairs = wanted.into_iter().zip(self.fields());
        pairs.all(|(wanted, actual)| wanted.is_none_or(|wanted| wanted == actual))
    }

    pub(crate) fn bytes(&self) -> usize {
        self.fields().map(str::len).iter().sum()
    }
}

impl fmt::Display for FeedKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.fields().join("/"))
    }
}

/// Which feeds are meant. Each field is compared exactly.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Setters)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema), schema(as = Feeds))]
#[setters(prefix = "with_", into, strip_option)]
#[non_exhaustive]
pub struct FeedFilter {
    /// Only this exchange.
    pub exchange: Option<String>,
    /// Only this market type.
    pub market_type: Option<String>,
    /// Only this symbol.
    pub symbol: Option<String>,
    /// Only this datatype.
    pub datatype: Option<String>,
}

impl FeedFilter {
    /// Unstable: the four fields, in key order.
    pub fn fields(&self) -> [Option<&str>; 4] {
        [&self.exchange, &self.market_type, &self.symbol, &self.datatype].map(Option::as_deref)
    }

    /// Whether this lets the feed through.
    pub fn matches(&self, key: &FeedKey) -> bool {
        key.has_fields(self.fields())
    }

    pub(crate) fn validate(&self) -> Result<()> {
        let mut fields = FIELD_NAMES.into_iter().zip(self.fields());
        fields.try_for_each(|(name, value)| value.map_or(Ok(()), |it| check_name(name, it)))
    }
}

impl From<FeedKey> for FeedFilter {
    fn from(FeedKey { exchange, market_type, symbol, datatype }: FeedKey) -> Self {
        let [exchange, market_type, symbol, datatype] =
            [exchange, market_type, symbol, datatype].map(Some);
        Self { exchange, market_type, symbol, datatype }
    }
}

/// A field that is not given shows as `*`.
impl fmt::Display for FeedFilter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.fields().map(|it| it.unwrap_or("*")).join("/"))
    }
}
