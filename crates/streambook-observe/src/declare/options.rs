//! The options of [`read_declarations`](crate::read_declarations).

use std::time::Duration;

use derive_setters::Setters;
use streambook_model::{BindingId, CalendarName, UnixMs};

use crate::options::values::{Delimiter, Field};

/// Values for what a file of declarations leaves out. What a row gives always wins.
#[derive(Clone, Debug, Default, Setters)]
#[setters(prefix = "with_", strip_option, into)]
#[non_exhaustive]
pub struct DeclareOptions {
    /// `--exchange`: the exchange of rows that do not give one.
    pub exchange: Option<String>,
    /// `--market-type`: the market type of rows that do not give one.
    pub market_type: Option<String>,
    /// `--symbol`: the symbol of rows that do not give one.
    pub symbol: Option<String>,
    /// `--datatype`: the datatype of rows that do not give one.
    pub datatype: Option<String>,
    /// `--binding-id`: the binding of rows that do not give one.
    pub binding_id: Option<BindingId>,
    /// `--stale-after`: the staleness threshold of rows that do not give one.
    pub stale_after: Option<Duration>,
    /// `--calendar`: the calendar of rows that do not give one.
    pub calendar: Option<CalendarName>,
    /// `--updated-at`: the time of rows that do not give one. By default it is the commit time.
    pub updated_at: Option<UnixMs>,
    /// `--delimiter`: what separates fields. It is recognised from the file by default.
    pub delimiter: Option<Delimiter>,
    /// `--sheet`: the sheet to read, when several in a workbook hold declarations.
    pub sheet: Option<String>,
}

impl DeclareOptions {
    /// Returns the constant value that a flag gives an identity field.
    pub(super) fn constant(&self, field: Field) -> Option<&str> {
        [&self.exchange, &self.market_type, &self.symbol, &self.datatype][field as usize].as_deref()
    }
}
