//! The options of [`observe`](crate::observe), and its progress reports.

use std::{fmt, num::NonZeroUsize, path::PathBuf, sync::Arc};

use derive_setters::Setters;
use streambook_model::{Error, Result, UnixMs, internal::check_name};

use super::{
    pattern::PathPattern,
    values::{
        Column, ColumnMapping, DateOrder, Delimiter, Field, Header, Identity, RowsPath, TimeFormat,
        TimeUnit, TimeZone,
    },
};

/// The progress of a run. Files whose results come from the cache are not counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// Files that are finished.
    pub files_done: u64,
    /// Files to read.
    pub files_total: u64,
    /// Bytes read, before decompression.
    pub bytes_done: u64,
    /// Bytes to read. A pipe counts as zero bytes.
    pub bytes_total: u64,
}

#[derive(Clone)]
pub(crate) struct OnProgress(pub Arc<dyn Fn(Progress) + Send + Sync>);

impl fmt::Debug for OnProgress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("OnProgress")
    }
}

/// How [`observe`](crate::observe) reads. Error messages name these options by their flags.
#[derive(Clone, Debug, Default, Setters)]
#[setters(prefix = "with_", strip_option, into)]
#[non_exhaustive]
pub struct ObserveOptions {
    /// `--exchange`: the exchange of files that do not give one.
    pub exchange: Option<String>,
    /// `--market-type`: the market type of files that do not give one.
    pub market_type: Option<String>,
    /// `--symbol`: the symbol of files that do not give one.
    pub symbol: Option<String>,
    /// `--datatype`: the datatype of files that do not give one.
    pub datatype: Option<String>,
    /// `--column`: the columns that hold fields, for files whose column names are not recognised.
    pub columns: Vec<ColumnMapping>,
    /// `--path-pattern`: takes identity fields from the end of each path.
    pub path_pattern: Option<PathPattern>,
    /// `--rows`: where the rows lie in each JSON document. By default, a document is one row.
    pub rows: Option<RowsPath>,
    /// `--time-format`: how times are spelled. The usual spellings are recognised by default.
    pub time_format: Option<TimeFormat>,
    /// `--time-unit`: the unit of numeric times. Recognised per file by default.
    pub time_unit: Option<TimeUnit>,
    /// `--time-zone`: the zone of times that give none. UTC by default.
    pub time_zone: Option<TimeZone>,
    /// `--date-order`: how to read 01/02/2024. Recognised per file by default.
    pub date_order: Option<DateOrder>,
    /// `--header`: whether delimited files have one. Recognised per file by default.
    pub header: Option<Header>,
    /// `--delimiter`: what separates fields. Recognised per file by default.
    pub delimiter: Option<Delimiter>,
    /// `--skip-bad-rows`: leaves out rows without a readable time or identity, with a warning.
    pub skip_bad_rows: bool,
    /// `--at`: the time of the observations. By default, when the run began.
    pub observed_at: Option<UnixMs>,
    /// `--cache`: a file that remembers what was read, so that a rerun reads only what changed.
    pub cache: Option<PathBuf>,
    /// `--keep-going`: lists bad files in the report, instead of failing at the first.
    pub keep_going: bool,
    /// `--threads`: how many threads read. By default, one for each core, up to 16.
    pub threads: Option<NonZeroUsize>,
    #[setters(skip)]
    pub(crate) on_progress: Option<OnProgress>,
}

impl ObserveOptions {
    /// Calls `report` often, and from any of the reading threads.
    pub fn with_progress(self, report: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        Self { on_progress: Some(OnProgress(Arc::new(report))), ..self }
    }

    /// Returns the identity fields that flags give a constant value.
    pub(crate) fn constants(&self) -> Identity {
        [&self.exchange, &self.market_type, &self.symbol, &self.datatype].map(Clone::clone)
    }

    /// Returns the column that `--column` maps `field` to.
    pub(crate) fn column(&self, field: Field) -> Option<&Column> {
        self.columns.iter().find(|mapping| mapping.field == field).map(|mapping| &mapping.source)
    }

    /// Checks the options without reading a file, as [`observe`](crate::observe) does first.
    ///
    /// # Errors
    /// An option is invalid, or contradicts another.
    pub fn validate(&self) -> Result<()> {
        for (field, constant) in Field::IDENTITY.into_iter().zip(self.constants()) {
            if let Some(constant) = constant {
                check_name(&format!("value of {}", field.flag()), &constant)?;
            }
        }
        match self.columns.iter().find(|it| self.column(it.field) != Some(&it.source)) {
            Some(twice) => Err(Error::invalid(format!("--column maps {} twice", twice.field))),
            None => Ok(()),
        }
    }

    /// Describes every option that affects how rows are read. A cache is valid for one fingerprint.
    ///
    /// It includes `Debug` output, so renaming a field or variant in it invalidates existing
    /// caches.
    pub(crate) fn fingerprint(&self) -> String {
        let times =
            (self.time_unit, &self.time_format, self.time_zone.as_ref().map(|it| it.to_string()));
        let shape = (&self.rows, self.date_order, self.header, self.delimiter, self.skip_bad_rows);
        let identity = (self.constants(), &self.columns, &self.path_pattern);
        format!("{} {times:?} {shape:?} {identity:?}", env!("CARGO_PKG_VERSION"))
    }
}
