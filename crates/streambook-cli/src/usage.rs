//! The list of commands in the help, and what to say when the command line does not parse.

use std::{
    borrow::Cow,
    error::Error,
    ffi::OsString,
    io::{self, Write},
};

use clap::{
    Command,
    error::{ContextKind, ContextValue, ErrorKind},
};
use streambook::secrets::{REDACTED, is_secret};

use crate::{
    failure::{Exit, Failure},
    output::{Output, printable},
};

/// Lists the commands of `root` under several headings, each given with its first command. Clap
/// has only one heading for them.
pub fn grouped(root: Command, headings: &[(&str, &str)]) -> Command {
    let (header, literal) = (root.get_styles().get_header(), root.get_styles().get_literal());
    let width = root.get_subcommands().map(|it| it.get_name().len()).max().unwrap_or_default();
    let mut template = "{about}\n\n{usage-heading} {usage}\n".to_owned();
    for command in root.get_subcommands() {
        let (name, about) = (command.get_name(), command.get_about().cloned().unwrap_or_default());
        if let Some((heading, _)) = headings.iter().find(|(_, first)| *first == name) {
            template += &format!("\n{header}{heading}:{header:#}\n");
        }
        template += &format!("  {literal}{name:width$}{literal:#}  {about}\n");
    }
    template += &format!("\n{header}Options:{header:#}\n{{options}}{{after-help}}");
    root.help_template(template)
}

/// Prints help, the version, or what is wrong with `arguments`.
pub fn explain(error: clap::Error, arguments: &[OsString]) -> Exit {
    if !error.use_stderr() {
        // A failure to print cannot be reported anywhere.
        let _ = error.print();
        return Exit::Done;
    }
    let words: Vec<_> = arguments.iter().skip(1).map(|it| it.to_string_lossy()).collect();
    let has = |flag| words.iter().take_while(|it| *it != "--").any(|it| it == flag);
    let kind = error.kind();
    let mut text = render(error);
    if !has("--show-secrets") {
        for secret in secrets_among(&words) {
            text = text.replace(&format!("'{}'", printable(secret)), &format!("'{REDACTED}'"));
            text = text.replace(&format!("{secret:?}"), REDACTED);
        }
    }
    if has("--json") {
        let message = match kind {
            ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand => "a subcommand is needed".into(),
            _ => first_paragraph(&text),
        };
        return Output::new(true, false).finish(Err(Failure::usage(message)));
    }
    for line in text.lines() {
        let _ = writeln!(io::stderr(), "{}", printable(line));
    }
    Exit::Usage
}

/// Returns clap's message with the user's text escaped, so that every line break is clap's own.
fn render(mut error: clap::Error) -> String {
    if let (Some(cause), Some(value), Some(flag)) =
        (error.source(), error.get(ContextKind::InvalidValue), error.get(ContextKind::InvalidArg))
    {
        // A parser's message may quote the value too, and cannot be replaced within the error.
        let message = printable(&format!("invalid value '{value}' for '{flag}': {cause}"));
        return format!("error: {message}\n\nFor more information, try '--help'.\n");
    }
    let escaped = error.context().filter_map(|(kind, value)| match value {
        ContextValue::String(text) => Some((kind, ContextValue::String(printable(text)))),
        ContextValue::StyledStrs(tips) => {
            let tips = tips.iter().map(|tip| printable(&tip.to_string()).into());
            Some((kind, ContextValue::StyledStrs(tips.collect())))
        }
        _ => None,
    });
    for (kind, value) in escaped.collect::<Vec<_>>() {
        error.insert(kind, value);
    }
    error.render().to_string()
}

fn first_paragraph(text: &str) -> String {
    let lines = text.trim_start_matches("error: ").lines().take_while(|it| !it.is_empty());
    lines.map(str::trim).collect::<Vec<_>>().join(" ")
}

/// Returns the words that hold a secret, and those that follow a word which names one.
fn secrets_among<'a>(words: &'a [Cow<'a, str>]) -> impl Iterator<Item = &'a str> {
    words.iter().enumerate().filter_map(|(at, word)| {
        let (flag, value) = match word.split_once('=') {
            Some(pair) if word.starts_with("--") => pair,
            _ if word.starts_with("--") => return None,
            _ => (at.checked_sub(1).map_or("", |before| &words[before]), &**word),
        };
        (is_secret(flag, value) || is_secret(value, value)).then_some(value)
    })
}
