//! The file of `serve --config`, whose keys are the names of flags.

use std::{
    any::TypeId,
    collections::HashMap,
    ffi::OsString,
    path::{Path, PathBuf},
};

use clap::{Arg, ArgAction};
use streambook::secrets::is_secret;
use streambook_text::{Setting, SettingValue, nearest_name, parse_settings, quoted};

use super::settings::{Given, Source, Value};
use crate::{document::file::DocumentFile, location::Location};

const NO_SECRETS: &str = "secrets do not belong in this file: the cluster's is in \
    STREAMBOOK_CLUSTER_SECRET, a bucket's are in its cloud's variables, and keys have files of their own";

/// Returns what the file gives, by the names of `flags`. The error names the file and the line.
pub fn read(path: &Path, flags: &[(&str, &Arg)]) -> Result<HashMap<String, Given>, String> {
    let DocumentFile { name, text } = DocumentFile::read(path).map_err(|it| it.message)?;
    let settings = parse_settings(&text).map_err(|mistake| format!("{name}: {mistake}"))?;
    // A pipe has no directory of its own.
    let base = path.parent().filter(|_| path.is_file()).unwrap_or(Path::new(""));
    let mut given = HashMap::new();
    for setting in settings {
        let source = Source::File { file: name.clone(), line: setting.line };
        let value = match flags.iter().find(|(key, _)| *key == setting.key) {
            Some((key, flag)) => {
                value_for(flag, setting.value, base).map_err(|cause| format!("{key} {cause}"))
            }
            None => Err(describe_unknown(&setting, flags)),
        };
        let value = value.map_err(|cause| format!("{source}: {cause}"))?;
        given.insert(setting.key, Given { value, source });
    }
    Ok(given)
}

/// The message never has the value, which may be a secret.
fn describe_unknown(setting: &Setting, flags: &[(&str, &Arg)]) -> String {
    let key = &setting.key;
    let nearest = nearest_name(key, flags.iter().map(|(name, _)| *name));
    let mut message = format!("unknown key {}", quoted(key));
    if matches!(setting.value, SettingValue::Table) {
        return message + "; the file has no sections, and its keys have no dots";
    }
    if let Some(nearest) = nearest {
        message += &format!("; did you mean `{nearest}`?");
    } else {
        message += "; the keys are the flags of `serve --help`.";
    }
    match &setting.value {
        SettingValue::Text(text) if is_secret(key, text) => {
            format!("{message} Note that {NO_SECRETS}")
        }
        _ => message,
    }
}

fn value_for(flag: &Arg, value: SettingValue, base: &Path) -> Result<Value, String> {
    let items = match (flag.get_action(), value) {
        (ArgAction::SetTrue, SettingValue::Boolean(is_on)) => return Ok(Value::Switch(is_on)),
        (ArgAction::SetTrue, _) => return Err("takes true or false, without quotes".to_owned()),
        (ArgAction::Append, SettingValue::List(items)) => items,
        (_, single) => vec![single],
    };
    if items.is_empty() {
        return Err("is empty; leave it out instead".to_owned());
    }
    let words = items.into_iter().map(|item| word_for(flag, item, base));
    words.collect::<Result<_, _>>().map(Value::Words)
}

/// Returns a value as it would stand on the command line.
fn word_for(flag: &Arg, value: SettingValue, base: &Path) -> Result<OsString, String> {
    let parsed_type = flag.get_value_parser().type_id();
    let is_location = parsed_type == TypeId::of::<Location>();
    let may_be_path = is_location || parsed_type == TypeId::of::<PathBuf>();
    let text = match value {
        SettingValue::Text(text) => text,
        SettingValue::Integer(number) if !may_be_path => number.to_string(),
        _ if may_be_path => return Err("takes one path or URL, in quotes".to_owned()),
        _ => return Err("takes text in quotes, or a whole number".to_owned()),
    };
    if text.trim().is_empty() {
        return Err("is empty; leave it out instead".to_owned());
    }
    if is_secret("", &text) {
        return Err(format!("holds a secret, but {NO_SECRETS}"));
    }
    if !may_be_path || is_location && Location::from(OsString::from(&text)).is_url() {
        return Ok(text.into());
    }
    if text == "~" || text.starts_with("~/") {
        return Err("starts with ~, which only a shell expands; write the whole path".to_owned());
    }
    Ok(base.join(text).into())
}
