//! What to read, and how. Every type here parses from the text of its flag.

mod pattern;
mod words;

use std::{
    convert::Infallible,
    fmt,
    num::NonZeroUsize,
    path::{Path, PathBuf},
    str::FromStr,
    sync::Arc,
};

use derive_setters::Setters;
use streambook_model::{Error, Result, UnixMs, internal::check_name};

pub use self::{pattern::PathPattern, words::*};
use crate::fault::path_name;

/// A value for each identity field that has one, in the order of [`Field::IDENTITY`].
pub(crate) type Identity = [Option<String>; 4];

/// Where bytes come from. Parses from a path, or from `-`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Input {
    /// A file, or a directory with everything under it.
    Path(PathBuf),
    /// Standard input.
    Stdin,
}

impl From<PathBuf> for Input {
    fn from(path: PathBuf) -> Self {
        if path.as_os_str() == "-" { Self::Stdin } else { Self::Path(path) }
    }
}

impl From<&Path> for Input {
    fn from(path: &Path) -> Self {
        path.to_owned().into()
    }
}

impl FromStr for Input {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        Ok(Path::new(text).into())
    }
}

impl fmt::Display for Input {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Path(path) => f.pad(&path_name(path)),
            Self::Stdin => f.pad("standard input"),
        }
    }
}

/// How far a run has come. Files that the cache answers for are not counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// Files that are finished.
    pub files_done: u64,
    /// Files to read.
    pub files_total: u64,
    /// Bytes read, before decompression.
    pub bytes_done: u64,
    /// Bytes to read. A pipe counts as none.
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
    /// `--exchange`: for files that do not give one.
    pub exchange: Option<String>,
    /// `--market-type`: for files that do not give one.
    pub market_type: Option<String>,
    /// `--symbol`: for files that do not give one.
    pub symbol: Option<String>,
    /// `--datatype`: for files that do not give one.
    pub datatype: Option<String>,
    /// `--column`: where fields are, when their names do not say so.
    pub columns: Vec<ColumnMapping>,
    /// `--path-pattern`: takes identity fields from the end of each path.
    pub path_pattern: Option<PathPattern>,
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
    /// `--cache`: a file that remembers what was read, so that only changed files are read again.
    pub cache: Option<PathBuf>,
    /// `--keep-going`: lists bad files in the report, instead of failing at the first.
    pub keep_going: bool,
    /// `--threads`: by default one for each core, up to 16.
    pub threads: Option<NonZeroUsize>,
    #[setters(skip)]
    pub(crate) on_progress: Option<OnProgress>,
}

impl ObserveOptions {
    /// Calls `report` often, and from any of the reading threads.
    pub fn with_progress(self, report: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        Self { on_progress: Some(OnProgress(Arc::new(report))), ..self }
    }

    pub(crate) fn constants(&self) -> Identity {
        [&self.exchange, &self.market_type, &self.symbol, &self.datatype].map(Clone::clone)
    }

    pub(crate) fn column(&self, field: Field) -> Option<&Column> {
        self.columns.iter().find(|mapping| mapping.field == field).map(|mapping| &mapping.source)
    }

    pub(crate) fn validate(&self) -> Result<()> {
        for (field, constant) in Field::IDENTITY.into_iter().zip(self.constants()) {
            constant.map_or(Ok(()), |it| check_name(&format!("value of {}", field.flag()), &it))?;
        }
        match self.columns.iter().find(|it| self.column(it.field) != Some(&it.source)) {
            Some(twice) => Err(Error::invalid(format!("--column maps {} twice", twice.field))),
            None => Ok(()),
        }
    }

    /// Everything that decides what a file's rows mean. A cache holds for one such text.
    pub(crate) fn fingerprint(&self) -> String {
        let times = (self.time_unit, self.time_zone.as_ref().map(|it| it.to_string()));
        let shape = (self.date_order, self.header, self.delimiter, self.skip_bad_rows);
        let identity = (self.constants(), &self.columns, &self.path_pattern);
        format!("{} {times:?} {shape:?} {identity:?}", env!("CARGO_PKG_VERSION"))
    }
}
