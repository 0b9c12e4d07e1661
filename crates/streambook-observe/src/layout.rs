//! Decides which columns hold the time and the identity, the same way for every format.

use crate::{
    Column, Field, ObserveOptions, Warning, WarningKind,
    fault::{Fault, quoted},
    options::Identity,
    time::{TimeReader, is_time_of_day},
};

/// Conventional names of the event time, folded. The first that a file has is taken.
const TIME_NAMES: [&str; 15] = [
    "timestamp",
    "ts",
    "time",
    "eventtime",
    "eventtimestamp",
    "eventts",
    "tsevent",
    "datetime",
    "timestampms",
    "timestampus",
    "timestampns",
    "tsms",
    "timems",
    "opentime",
    "transacttime",
];

/// Two columns this close hold times of the same event. An id that merely looks like one is not.
const SAME_EVENT_MS: u64 = 32 * DAY_MS;
const DAY_MS: u64 = 86_400_000;

/// A name without case, spaces or punctuation: `Market Type` and `market_type` are the same.
pub(crate) fn folded(name: &str) -> String {
    name.chars().filter(|it| it.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// Whether a header's cell names the time column.
pub(crate) fn names_time(name: &str, options: &ObserveOptions) -> bool {
    match options.column(Field::Time) {
        Some(Column::Name(given)) => folded(given) == folded(name),
        _ => TIME_NAMES.iter().chain(&["date"]).any(|known| *known == folded(name)),
    }
}

/// A column that a file offers.
#[derive(Clone, Debug, Default)]
pub(crate) struct Offered {
    /// Dotted if it is nested.
    pub name: Option<String>,
    /// Its first value, or nothing.
    pub sample: Vec<u8>,
}

/// Where each field is, by index into the offered columns.
#[derive(Clone, Debug)]
pub(crate) struct Layout {
    pub time: usize,
    /// The date, when `time` holds only the time of day.
    pub date: Option<usize>,
    pub identity: [Option<usize>; 4],
    /// The identity fields that have no column.
    pub fixed: Identity,
    pub warnings: Vec<Warning>,
}

impl Layout {
    /// A field comes from `--column`, the path, a column of its name, or a constant, in that order.
    pub fn resolve(
        columns: &[Offered],
        from_path: &Identity,
        options: &ObserveOptions,
    ) -> Result<Self, Fault> {
        let columns = Columns(columns);
        let mut warnings = Vec::new();
        let time = match options.column(Field::Time) {
            Some(source) => columns.mapped(Field::Time, source)?,
            None => columns.time(&mut warnings)?,
        };
        let date = columns.named("date")?.filter(|_| is_time_of_day(&columns.0[time].sample));
        let mut layout =
            Self { time, date, identity: [None; 4], fixed: options.constants(), warnings };
        let mut missing = Vec::new();
        for (index, field) in Field::IDENTITY.into_iter().enumerate() {
            let column = match (options.column(field), &from_path[index]) {
                (Some(source), _) => Some(columns.mapped(field, source)?),
                (None, Some(value)) => {
                    layout.fixed[index] = Some(value.clone());
                    None
                }
                (None, None) => columns.named(&field.to_string())?,
            };
            match column {
                Some(column) => layout.use_column(field, column, &columns.0[column].sample),
                None if layout.fixed[index].is_none() => missing.push(field),
                None => {}
            }
        }
        if missing.is_empty() { Ok(layout) } else { Err(columns.lacks(&missing)) }
    }

    /// The columns that are read.
    pub fn columns(&self) -> impl Iterator<Item = usize> {
        self.identity.into_iter().chain([Some(self.time), self.date]).flatten()
    }

    fn use_column(&mut self, field: Field, column: usize, sample: &[u8]) {
        self.identity[field as usize] = Some(column);
        let constant = self.fixed[field as usize].take();
        if constant.is_some_and(|constant| !sample.is_empty() && constant.as_bytes() != sample) {
            let message =
                format!("{} is not used: the file has its own {field} column", field.flag());
            self.warnings.push(Warning::new(WarningKind::UnusedConstant, message));
        }
    }
}

struct Columns<'a>(&'a [Offered]);

impl Columns<'_> {
    fn named(&self, wanted: &str) -> Result<Option<usize>, Fault> {
        let having = |is_wanted: &dyn Fn(&str) -> bool| -> Vec<usize> {
            (0..self.0.len())
                .filter(|it| self.0[*it].name.as_deref().is_some_and(is_wanted))
                .collect()
        };
        let mut found = having(&|name| name == wanted);
        if found.is_empty() {
            let wanted = folded(wanted);
            found = having(&|name| !wanted.is_empty() && folded(name) == wanted);
        }
        match found[..] {
            [first, second, ..] if self.0[first].sample != self.0[second].sample => {
                Err(Fault::new(format!(
                    "columns {} and {} are both named {}; choose one with --column FIELD=POSITION",
                    first + 1,
                    second + 1,
                    quoted(wanted)
                )))
            }
            _ => Ok(found.first().copied()),
        }
    }

    fn mapped(&self, field: Field, source: &Column) -> Result<usize, Fault> {
        let found = match source {
            Column::Name(name) => self.named(name)?,
            Column::Position(position) => Some(position.get() - 1).filter(|it| *it < self.0.len()),
        };
        found.ok_or_else(|| {
            Fault::new(format!("--column {field}={source} names no column; {}", self.describe()))
        })
    }

    fn time(&self, warnings: &mut Vec<Warning>) -> Result<usize, Fault> {
        for name in TIME_NAMES {
            if let Some(column) = self.named(name)? {
                return Ok(column);
            }
        }
        let glance =
            |(index, column): (usize, &Offered)| Some((index, TimeReader::glance(&column.sample)?));
        let mut candidates: Vec<_> = self.0.iter().enumerate().filter_map(glance).collect();
        if let Some(date) = self.named("date")? {
            // A bare date would put every event at midnight, so it is a last resort.
            let is_bare = |ms: u64| ms.is_multiple_of(DAY_MS);
            let clocks: Vec<_> =
                (0..self.0.len()).filter(|it| is_time_of_day(&self.0[*it].sample)).collect();
            match clocks[..] {
                [clock] => return Ok(clock),
                [] if candidates.iter().all(|(index, ms)| *index == date || is_bare(*ms)) => {
                    return Ok(date);
                }
                _ => candidates.extend(clocks.iter().map(|clock| (*clock, 0))),
            }
        }
        match candidates[..] {
            [] => Err(Fault::new(format!(
                "no column looks like a time; name it with --column time=SOURCE; {}",
                self.describe()
            ))),
            [(only, _)] => {
                let hints = ["time", "date", "ts", "_at"];
                let name = self.0[only].name.as_deref().map(str::to_lowercase);
                if name.is_some_and(|name| !hints.iter().any(|hint| name.contains(hint))) {
                    let label = self.label(only);
                    let message =
                        format!("took the time from {label}; confirm it with --column time=SOURCE");
                    warnings.push(Warning::new(WarningKind::GuessedTimeColumn, message));
                }
                Ok(only)
            }
            // Without names, the convention is that the time comes first.
            [(0, first), ref others @ ..]
                if self.0[0].name.is_none()
                    && others.iter().all(|(_, other)| other.abs_diff(first) <= SAME_EVENT_MS) =>
            {
                Ok(0)
            }
            _ => Err(Fault::new(format!(
                "several columns look like times ({}); choose one with --column time=SOURCE",
                self.labels(candidates.iter().map(|(index, _)| *index))
            ))),
        }
    }

    fn lacks(&self, fields: &[Field]) -> Fault {
        let names: Vec<_> = fields.iter().map(Field::to_string).collect();
        let flags: Vec<_> = fields.iter().map(|field| format!("{} VALUE", field.flag())).collect();
        Fault::new(format!(
            "there is no {} column; pass {}, or use --column {}=SOURCE or --path-pattern; {}",
            names.join(" or "),
            flags.join(" "),
            names[0],
            self.describe()
        ))
    }

    fn describe(&self) -> String {
        if self.0.iter().all(|column| column.name.is_none()) {
            return format!("the file has {} columns and no header", self.0.len());
        }
        format!("the file has {}", self.labels(0..self.0.len()))
    }

    fn labels(&self, indexes: impl ExactSizeIterator<Item = usize>) -> String {
        const SHOWN: usize = 16;
        let more = if indexes.len() > SHOWN { ", ..." } else { "" };
        indexes.take(SHOWN).map(|index| self.label(index)).collect::<Vec<_>>().join(", ") + more
    }

    fn label(&self, index: usize) -> String {
        self.0[index].name.as_ref().map_or(format!("column {}", index + 1), quoted)
    }
}
