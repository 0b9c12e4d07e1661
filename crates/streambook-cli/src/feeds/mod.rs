//! The commands that declare feeds, observe them, and say which are alive.

pub mod declare;
pub mod observe;
pub mod presence;
mod progress;

use clap::Args;
use streambook::{FeedKey, Warning};

use crate::{
    failure::{Failure, Result},
    output::Output,
};

/// The four fields that identify a feed. Each command says what it does with them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Args)]
struct Identity {
    /// The venue, such as binance
    #[arg(long)]
    exchange: Option<String>,
    /// Such as spot or perp
    #[arg(long)]
    market_type: Option<String>,
    /// The instrument, such as BTCUSDT
    #[arg(long)]
    symbol: Option<String>,
    /// Such as trades or book
    #[arg(long)]
    datatype: Option<String>,
}

impl Identity {
    fn into_fields(self) -> [Option<String>; 4] {
        [self.exchange, self.market_type, self.symbol, self.datatype]
    }

    /// The one feed that the flags name. `otherwise` is what the user could give instead.
    fn into_key(self, otherwise: &str) -> Result<FeedKey> {
        let [Some(exchange), Some(market_type), Some(symbol), Some(datatype)] = self.into_fields()
        else {
            return Err(Failure::usage(format!(
                "give {otherwise}, or all of --exchange, --market-type, --symbol and --datatype"
            )));
        };
        Ok(FeedKey { exchange, market_type, symbol, datatype })
    }
}

/// Says what the store says when such feeds are observed.
fn warn_of_feeds_ahead<'a>(out: &Output, mut feeds: impl Iterator<Item = &'a FeedKey>) {
    if let Some(first) = feeds.next() {
        let (first, count) = (Box::new(first.clone()), 1 + feeds.count() as u64);
        out.warn(Warning::FeedsAhead { first, count });
    }
}
