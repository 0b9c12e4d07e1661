//! What a format's reader needs to know about the file that it reads.

use streambook_model::FeedKey;

use crate::{context::RunContext, meter::ByteMeter, options::values::Identity};

pub(crate) struct FileJob<'a> {
    pub context: &'a RunContext<'a>,
    /// The fields that `--path-pattern` takes from the file's path.
    pub path_identity: &'a Identity,
    /// How many threads may parse this file.
    pub threads: usize,
    pub meter: &'a ByteMeter<'a>,
}

impl FileJob<'_> {
    /// Returns the file's feed, if the path and the constants name it without any column.
    pub fn fixed_key(&self) -> Option<FeedKey> {
        let [exchange, market_type, symbol, datatype] =
            self.context.identity_without_columns(self.path_identity);
        Some(FeedKey::new(exchange?, market_type?, symbol?, datatype?))
    }
}
