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

mod archive;
mod cache;
mod compression;
mod contents;
mod context;
mod declare;
mod delta;
mod discover;
mod error;
mod file;
mod file_names;
mod formats;
mod input;
mod layout;
pub mod limits;
mod messages;
mod meter;
mod options;
mod parallel;
mod report;
mod resume;
mod run;
mod scan;
mod stamp;
mod suggest;
mod summary;
mod time;
mod warning;

pub use self::{
    declare::{
        options::DeclareOptions,
        reader::{Declared, read_declarations},
    },
    input::Input,
    options::{
        observe::{ObserveOptions, Progress},
        pattern::PathPattern,
        values::{
            Column, ColumnMapping, DateOrder, Delimiter, Field, Header, RowsPath, TimeFormat,
            TimeUnit, TimeZone,
        },
    },
    report::{FailedFile, FeedScope, Report},
    run::observe,
    warning::{Warning, WarningKind},
};
