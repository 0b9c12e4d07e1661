//! The flags that identify a feed.

use clap::Args;
use streambook::{FeedFilter, FeedKey};

use crate::failure::{Failure, Result};

/// The four fields that identify a feed. Each command says what it does with them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Args)]
pub struct Identity {
    /// The venue, such as binance
    #[arg(long)]
    pub exchange: Option<String>,
    /// Such as spot or perp
    #[arg(long)]
    pub market_type: Option<String>,
    /// The instrument, such as BTCUSDT
    #[arg(long)]
    pub symbol: Option<String>,
    /// Such as trades or book
    #[arg(long)]
    pub datatype: Option<String>,
}

impl From<Identity> for FeedFilter {
    fn from(identity: Identity) -> Self {
        let mut filter = Self::default();
        [filter.exchange, filter.market_type, filter.symbol, filter.datatype] =
            identity.into_fields();
        filter
    }
}

impl Identity {
    pub fn into_fields(self) -> [Option<String>; 4] {
        [self.exchange, self.market_type, self.symbol, self.datatype]
    }

    /// Returns the one feed that the flags name. `otherwise` is what the user could give instead.
    pub fn into_key(self, otherwise: &str) -> Result<FeedKey> {
        let [Some(exchange), Some(market_type), Some(symbol), Some(datatype)] = self.into_fields()
        else {
            return Err(Failure::usage(format!(
                "give {otherwise}, or all of --exchange, --market-type, --symbol and --datatype"
            )));
        };
        Ok(FeedKey { exchange, market_type, symbol, datatype })
    }
}
