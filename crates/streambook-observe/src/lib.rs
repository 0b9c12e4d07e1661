//! Turns event files into observations, and spreadsheets into declarations. It opens no store.
//!
//! ```
//! use streambook_observe::{ObserveOptions, observe};
//!
//! let folder = tempfile::tempdir()?;
//! let rows = "symbol,ts\nBTC-USD,1710496800000\nBTC-USD,1710496800250\n";
//! std::fs::write(folder.path().join("trades.csv"), rows)?;
//!
//! let options =
//!     ObserveOptions::default().with_exchange("acme").with_market_type("spot").with_datatype("trades");
//! let report = observe(&[folder.path().into()], &options)?;
//! assert_eq!(report.observations[0].row_count, 2);
//! assert_eq!(report.observations[0].measured_cadence_ms, 250);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod cache;
mod declare;
mod discover;
mod fault;
mod file;
mod formats;
pub mod internal;
mod layout;
pub mod limits;
mod lines;
mod options;
mod parallel;
mod report;
mod run;
mod source;
mod suggest;
mod summary;
mod time;
mod warning;

pub use self::{
    declare::{DeclareOptions, Declared, read_declarations},
    options::{
        Column, ColumnMapping, DateOrder, Delimiter, Field, Header, Input, ObserveOptions,
        PathPattern, Progress, TimeUnit, TimeZone,
    },
    report::{FailedFile, FeedScope, Report},
    run::observe,
    warning::{Warning, WarningKind},
};
