//! Takes each setting of `serve` from its flag, its variable or the configuration file.
//!
//! What a variable or the file gives is added to the command line as a flag. Clap then applies the same
//! parsers and rules to every source, and a new flag needs no code here.

use std::{
    collections::HashMap,
    env,
    error::Error as _,
    ffi::{OsStr, OsString},
    fmt,
    path::{Path, PathBuf},
};

use clap::{
    Arg, ArgAction, ArgMatches, Command,
    builder::{BoolishValueParser, TypedValueParser},
    error::{ContextKind, ContextValue, ErrorKind},
    parser::ValueSource,
};
use serde::Serialize;
use streambook::secrets::redact_text;

use super::config_file;
use crate::{
    failure::{Exit, Outcome},
    output::{Output, human, printable},
};

const SERVE: &str = "serve";
const CONFIG: &str = "config";
/// These flags say what one run is to do, or mean nothing to a server.
const NOT_SETTINGS: [&str; 9] = [
    "help",
    "check-config",
    "url",
    "tenant",
    "reason",
    "show-secrets",
    "at-index",
    "at-time",
    "archive",
];

/// The effective settings.
#[derive(Debug, Default)]
pub struct Settings(Vec<Row>);

#[derive(Debug, Serialize)]
struct Row {
    setting: String,
    value: Option<String>,
    #[serde(flatten)]
    source: Source,
}

#[derive(Clone, Debug, Serialize)]
#[serde(tag = "source", rename_all = "snake_case")]
pub enum Source {
    Flag,
    Variable { variable: String },
    File { file: String, line: usize },
    Default,
}

pub enum Value {
    /// Whether a flag without a value is on.
    Switch(bool),
    Words(Vec<OsString>),
}

/// A value, and where it comes from.
pub struct Given {
    pub value: Value,
    pub source: Source,
}

/// Makes the help of a flag name its variable.
pub fn with_variable(flag: Arg) -> Arg {
    match setting_name(&flag).map(variable_of) {
        // A URL may have a password in it.
        Some(variable) if flag.get_env().is_none() => flag.env(variable).hide_env_values(true),
        _ => flag,
    }
}

/// Parses a command line. If the command is `serve`, this also returns its settings.
pub fn parse(root: Command, arguments: &[OsString]) -> Result<(ArgMatches, Settings), clap::Error> {
    let Some((parser, typed)) = Parser::if_serving(&root, arguments) else {
        return Ok((root.try_get_matches_from(arguments)?, Settings::default()));
    };
    let declared = flags_of_serve(root);
    let flags = Vec::from_iter(declared.iter().filter_map(|it| Some((setting_name(it)?, it))));
    let mut in_file = read_file(&typed, &flags)?;

    let mut rows = Vec::new();
    let mut added = Vec::new();
    for (name, flag) in flags {
        if let Some(value) = typed_value(&typed, flag) {
            rows.push(Row::new(name, &value, Source::Flag));
        } else if let Some(given) = read_variable(name, flag)?.or_else(|| in_file.remove(name)) {
            parser.check_value(name, &given)?;
            rows.push(Row::new(name, &given.value, given.source.clone()));
            added.push((name, given));
        } else {
            let value = default_of(flag);
            rows.push(Row { setting: name.to_owned(), value, source: Source::Default });
        }
    }
    Ok((parser.parse_with(arguments, &added)?, Settings(rows)))
}

fn setting_name(flag: &Arg) -> Option<&str> {
    flag.get_long().filter(|name| !NOT_SETTINGS.contains(name))
}

fn variable_of(name: &str) -> String {
    format!("STREAMBOOK_{}", name.to_uppercase().replace('-', "_"))
}

/// Returns the flags of `serve`, including the global ones.
fn flags_of_serve(mut root: Command) -> Vec<Arg> {
    root.build();
    root.find_subcommand(SERVE).into_iter().flat_map(Command::get_arguments).cloned().collect()
}

fn read_file(
    typed: &ArgMatches,
    flags: &[(&str, &Arg)],
) -> Result<HashMap<String, Given>, clap::Error> {
    let path = typed.get_one::<PathBuf>(CONFIG).map(OsString::from);
    let Some(path) = path.or_else(|| nonempty_variable(&variable_of(CONFIG))) else {
        return Ok(HashMap::new());
    };
    let keys = Vec::from_iter(flags.iter().copied().filter(|(name, _)| *name != CONFIG));
    config_file::read(Path::new(&path), &keys).map_err(|message| mistake(&message))
}

fn typed_value(typed: &ArgMatches, flag: &Arg) -> Option<Value> {
    let id = flag.get_id().as_str();
    if typed.value_source(id) != Some(ValueSource::CommandLine) {
        return None;
    }
    Some(Value::Words(typed.get_raw(id)?.map(OsStr::to_owned).collect()))
}

/// Reads the variable that has the flag's name, or else another that the flag declares.
fn read_variable(name: &str, flag: &Arg) -> Result<Option<Given>, clap::Error> {
    let declared = flag.get_env().map(|it| it.to_string_lossy().into_owned());
    let mut variables = [variable_of(name)].into_iter().chain(declared);
    let Some((text, variable)) = variables.find_map(|it| Some((nonempty_variable(&it)?, it)))
    else {
        return Ok(None);
    };
    let value = match flag.get_action() {
        ArgAction::SetTrue => {
            let is_on = BoolishValueParser::new().parse_ref(&Command::new(SERVE), None, &text);
            Value::Switch(is_on.map_err(|_| mistake(&format!("{variable} takes true or false")))?)
        }
        _ => Value::Words(vec![text]),
    };
    Ok(Some(Given { value, source: Source::Variable { variable } }))
}

/// Templates of units and containers leave a variable empty where they mean to leave it out.
fn nonempty_variable(name: &str) -> Option<OsString> {
    env::var_os(name).filter(|it| !it.is_empty())
}

/// Most defaults belong to the library, so clap has them only in the help.
fn default_of(flag: &Arg) -> Option<String> {
    if let [default] = flag.get_default_values() {
        return Some(default.to_string_lossy().into_owned());
    }
    let help = flag.get_help()?.to_string();
    Some(help.split_once("[default: ")?.1.strip_suffix(']')?.to_owned())
}

fn mistake(message: &str) -> clap::Error {
    clap::Error::raw(ErrorKind::InvalidValue, printable(&redact_text(message)) + "\n")
}

/// The root command, made to read no setting from a variable. Clap would take an empty variable for a
/// value, and a false one for a flag that is present.
struct Parser(Command);

impl Parser {
    /// Returns the parser and the flags that were typed, if the command is `serve`.
    fn if_serving(root: &Command, arguments: &[OsString]) -> Option<(Self, ArgMatches)> {
        if !arguments.iter().any(|it| it == SERVE) {
            return None;
        }
        let without_variable =
            |flag: Arg| if setting_name(&flag).is_some() { flag.env(None) } else { flag };
        let root = root.clone().mut_args(without_variable);
        let root = root.mut_subcommand(SERVE, |serve| serve.mut_args(without_variable));
        // A typed flag may require one that only the file has. The last parse reports any error.
        let mut typed = root.clone().ignore_errors(true).try_get_matches_from(arguments).ok()?;
        let (_, typed) = typed.remove_subcommand().filter(|(name, _)| name == SERVE)?;
        Some((Self(root), typed))
    }

    /// Returns what clap has against this setting if it stands alone.
    fn error_alone(&self, name: &str, given: &Given) -> Option<clap::Error> {
        let start = ["streambook", SERVE].map(OsString::from);
        self.0
            .clone()
            .try_get_matches_from(start.into_iter().chain(given.value.to_flags(name)))
            .err()
    }

    /// Refuses a bad value with its source, which clap's own error would not name.
    fn check_value(&self, name: &str, given: &Given) -> Result<(), clap::Error> {
        let error = self.error_alone(name, given);
        let Some(error) = error.filter(|it| it.kind() != ErrorKind::MissingRequiredArgument) else {
            return Ok(());
        };
        let cause = match (error.source(), error.get(ContextKind::ValidValue)) {
            (Some(cause), _) => cause.to_string(),
            (None, Some(valid)) => format!("it takes one of {valid}"),
            (None, None) => error.kind().to_string(),
        };
        Err(mistake(&format!("{}: invalid value for {name}: {cause}", given.source)))
    }

    fn parse_with(
        &self,
        arguments: &[OsString],
        added: &[(&str, Given)],
    ) -> Result<ArgMatches, clap::Error> {
        let mut arguments = arguments.to_vec();
        let end = arguments.iter().position(|it| it == "--").unwrap_or(arguments.len());
        arguments.splice(end..end, added.iter().flat_map(|(name, it)| it.value.to_flags(name)));
        let matches = self.0.clone().try_get_matches_from(arguments);
        matches.map_err(|error| self.blame_requirement(&error, added).unwrap_or(error))
    }

    /// If a flag is missing that an added setting requires, says which setting that is.
    fn blame_requirement(
        &self,
        error: &clap::Error,
        added: &[(&str, Given)],
    ) -> Option<clap::Error> {
        let missing = missing_flags(error)?;
        added.iter().find_map(|(name, given)| {
            let alone = self.error_alone(name, given)?;
            let needed = missing_flags(&alone)?.iter().find(|it| missing.contains(it))?;
            Some(mistake(&format!("{}: {name} needs {needed}, which is not set", given.source)))
        })
    }
}

fn missing_flags(error: &clap::Error) -> Option<&[String]> {
    match (error.kind(), error.get(ContextKind::InvalidArg)?) {
        (ErrorKind::MissingRequiredArgument, ContextValue::Strings(flags)) => Some(flags),
        _ => None,
    }
}

impl Value {
    fn to_flags(&self, name: &str) -> Vec<OsString> {
        let flag = OsString::from(format!("--{name}"));
        match self {
            Self::Switch(true) => vec![flag],
            Self::Switch(false) => Vec::new(),
            Self::Words(words) => {
                words.iter().map(|word| [&*flag, word].join(OsStr::new("="))).collect()
            }
        }
    }
}

impl Row {
    fn new(name: &str, value: &Value, source: Source) -> Self {
        let text = match value {
            Value::Switch(is_on) => is_on.to_string(),
            Value::Words(words) => words.join(OsStr::new(",")).to_string_lossy().into_owned(),
        };
        Self { setting: name.to_owned(), value: Some(redact_text(&text).into_owned()), source }
    }
}

impl Settings {
    pub fn print(&self, out: &Output) -> Outcome {
        out.list(self.0.iter().map(Ok), ["SETTING", "VALUE", "FROM"], |row| {
            [row.setting.clone(), human::optional(row.value.clone()), row.source.to_string()]
        })?;
        Ok(Exit::Done)
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Flag => f.write_str("flag"),
            Self::Variable { variable } => f.write_str(variable),
            Self::File { file, line } => write!(f, "{file}: line {line}"),
            Self::Default => f.write_str("default"),
        }
    }
}
