//! Reads a document from TOML or JSON, and finds the line of each mistake.

use std::{borrow::Cow, mem};

use serde::de::IntoDeserializer;
use streambook_model::{
    ErrorCode,
    document::{Document, Mistake, Mistakes},
    internal::{
        FieldPath, MAP_FIELDS, MistakeInternals, Segment, check_document, check_limit,
        safe_excerpt, without_value,
    },
    limits::{DOCUMENT_BYTES_MAX, NAME_BYTES_MAX},
};
use toml::{
    Spanned,
    de::{DeString, DeTable, DeValue},
};

use super::json;
use crate::names::nearest_name;

/// A value, and where it stands in the text.
pub(super) type Node<'a> = Spanned<DeValue<'a>>;

/// In TOML, a field that is typed below a map's header belongs to that map. These are the fields that
/// would then pass for properties: those whose values are not text, and the starts of dotted ones.
const SCALAR_FIELDS: [&str; 3] = ["partitions", "protected", "exclusive_logical_name"];
const DOTTED_FIELDS: [&str; 6] = [
    "policy.",
    "properties.",
    "config.properties.",
    "partitioning.config.",
    "schema.schema_type",
    "schema.properties.",
];

/// Reads JSON if the text starts with `{`, and otherwise TOML.
///
/// A property's value may be typed as a number, a boolean or a date, and is read as that text.
///
/// # Errors
/// The first mistake of syntax, or all that the values have, each with its line. The text may
/// have [`DOCUMENT_BYTES_MAX`] bytes.
pub fn parse_document(text: &str) -> Result<Document, Mistakes> {
    check_limit("bytes in a document", text.len(), DOCUMENT_BYTES_MAX)
        .map_err(|error| Mistake::of(FieldPath::default(), &error))?;
    let clean = &*without_editor_marks(text);
    let mut root = tree(clean)?;
    values_as_text(clean, &mut FieldPath::default(), &mut root)?;
    let document: Document = serde_path_to_error::deserialize(root.into_deserializer())
        .map_err(|error| misfit(clean, &error))?;
    check_document(&document).map_err(|mistakes| with_lines(mistakes, text))?;
    Ok(document)
}

/// Adds the line of each mistake, given the text that the document was parsed from.
#[must_use]
pub fn with_lines(mut mistakes: Mistakes, text: &str) -> Mistakes {
    let text = without_editor_marks(text);
    let Ok(root) = tree(&text) else { return mistakes };
    for mistake in &mut mistakes.listed {
        // If the field is left out, its object has the blame.
        let nodes = mistake.path().0.iter().scan(&root, |node, segment| {
            *node = match segment {
                Segment::Key(key) => node.get_ref().get(key.as_str())?,
                Segment::Index(index) => node.get_ref().get(*index)?,
            };
            Some(*node)
        });
        mistake.line = nodes.last().map(|node| line_at(&text, node.span().start));
    }
    mistakes.listed.sort_by_key(|it| it.line.unwrap_or(usize::MAX));
    mistakes
}

/// Returns a mistake at a byte offset of the text.
pub(super) fn mistake_at(text: &str, offset: usize, path: FieldPath, message: &str) -> Mistake {
    let mut mistake = Mistake::new(path, ErrorCode::InvalidArgument, message);
    mistake.line = Some(line_at(text, offset));
    mistake
}

pub(super) fn line_at(text: &str, offset: usize) -> usize {
    1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count()
}

/// Removes a byte order mark, and the carriage returns that would get into a multi-line string.
pub(super) fn without_editor_marks(text: &str) -> Cow<'_, str> {
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    if text.contains('\r') { text.replace("\r\n", "\n").into() } else { text.into() }
}

fn tree(text: &str) -> Result<Node<'_>, Mistake> {
    if text.trim_start().starts_with('{') {
        return json::tree(text);
    }
    let table = toml_table(text, "; a document in JSON starts with `{`")?;
    Ok(Spanned::new(table.span(), DeValue::Table(table.into_inner())))
}

/// Parses TOML. `first_line_advice` is for a text that may be in another language altogether.
pub(super) fn toml_table<'a>(
    text: &'a str,
    first_line_advice: &str,
) -> Result<Spanned<DeTable<'a>>, Mistake> {
    DeTable::parse(text).map_err(|error| {
        let offset = error.span().map_or(0, |span| span.start);
        let before = text.get(..offset).unwrap_or_default();
        let column = 1 + before.chars().rev().take_while(|&it| it != '\n').count();
        let line = text.lines().nth(line_at(text, offset) - 1).unwrap_or_default();
        let advice = match error.message() {
            cause if cause.contains("dotted key") => "; put a key that has dots in quotes",
            cause if cause.contains("carriage return") => "; save it with LF or CRLF line ends",
            _ if line.contains(['\u{a0}', '“', '”', '‘', '’']) => {
                "; the line has a no-break space or a curly quote"
            }
            _ if line_at(text, offset) == 1 => first_line_advice,
            _ => "",
        };
        let message =
            format!("this is not valid TOML: {} at column {column}{advice}", error.message());
        mistake_at(text, offset, FieldPath::default(), &message)
    })
}

/// Whether `path` leads to a property map.
pub(super) fn is_map(path: &FieldPath) -> bool {
    match &path.0[..] {
        [.., Segment::Key(parent), Segment::Key(key)] if key == "config" => {
            parent == "partitioning"
        }
        // A stream's own `config` only holds a map.
        [.., Segment::Key(key)] => key != "config" && MAP_FIELDS.contains(&key.as_str()),
        _ => false,
    }
}

/// Turns what people type without quotes into the text that they mean: the values and the dotted keys
/// of properties, and dates.
fn values_as_text<'a>(
    text: &'a str,
    path: &mut FieldPath,
    node: &mut Node<'a>,
) -> Result<(), Mistake> {
    let span = node.span();
    match node.get_mut() {
        DeValue::Table(map) if is_map(path) => {
            let nested = mem::take(map);
            let has_header = text[span].starts_with('[');
            flatten(text, path, has_header, None, nested, map)?;
        }
        DeValue::Table(fields) => {
            for (key, field) in fields.iter_mut() {
                path.0.push(Segment::Key(key.get_ref().to_string()));
                values_as_text(text, path, field)?;
                path.0.pop();
            }
        }
        DeValue::Array(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                path.0.push(Segment::Index(index));
                // Serde would take a list for an object's fields, by position.
                if item.get_ref().is_array() {
                    let message = "expected an object or a value, found a list";
                    return Err(mistake_at(text, item.span().start, path.clone(), message));
                }
                values_as_text(text, path, item)?;
                path.0.pop();
            }
        }
        date @ DeValue::Datetime(_) => *date = DeValue::String(text[span].into()),
        _ => {}
    }
    Ok(())
}

/// Moves the properties of `nested` into `flat`, with `prefix` and a dot before each key.
fn flatten<'a>(
    text: &'a str,
    path: &FieldPath,
    has_header: bool,
    prefix: Option<&str>,
    nested: DeTable<'a>,
    flat: &mut DeTable<'a>,
) -> Result<(), Mistake> {
    for (key, node) in nested {
        let span = node.span();
        let key: DeString<'a> = match prefix {
            Some(prefix) => format!("{prefix}.{}", key.get_ref()).into(),
            None => key.into_inner(),
        };
        let mistake = |message| mistake_at(text, span.start, path.clone().key(&key), message);
        // The limit also keeps a long prefix from being copied for each key below it.
        if let Err(error) = check_limit("bytes in a property key", key.len(), NAME_BYTES_MAX) {
            let mut too_long = mistake(&error.to_string());
            too_long.code = error.code();
            return Err(too_long);
        }
        let is_field = match prefix {
            Some(_) => DOTTED_FIELDS.iter().any(|start| key.starts_with(start)),
            None => SCALAR_FIELDS.contains(&&*key) && !node.get_ref().is_str(),
        };
        if has_header && is_field {
            return Err(mistake(
                "this stands among properties: move it up to its object's own fields or, if it is a \
                 property, put its key and its value in quotes",
            ));
        }
        let value: DeString<'a> = match node.into_inner() {
            DeValue::String(value) => value,
            DeValue::Table(inner) if !inner.is_empty() => {
                flatten(text, path, has_header, Some(&key), inner, flat)?;
                continue;
            }
            DeValue::Table(_) | DeValue::Array(_) => {
                return Err(mistake("a property's value is text: put it in quotes"));
            }
            _ => text[span.clone()].replace('_', "").into(),
        };
        if flat.contains_key(&*key) {
            return Err(mistake("duplicate key"));
        }
        flat.insert(Spanned::new(span.clone(), key), Spanned::new(span, DeValue::String(value)));
    }
    Ok(())
}

/// Describes a field that is unknown, missing or of the wrong type.
fn misfit(text: &str, error: &serde_path_to_error::Error<toml::de::Error>) -> Mistake {
    let path = error.path().iter().fold(FieldPath::default(), |path, segment| match segment {
        serde_path_to_error::Segment::Seq { index } => path.index(*index),
        serde_path_to_error::Segment::Map { key } => path.key(key),
        _ => path,
    });
    let cause = error.inner().message();
    let mut message =
        with_suggestion(cause).unwrap_or_else(|| without_value(&path.to_string(), cause));
    if path.0.len() == 1 && cause.ends_with("map, expected a sequence") {
        message += &format!("; in TOML, start each with [[{path}]]");
    }
    let offset = error.inner().span().map_or(0, |span| span.start);
    mistake_at(text, offset, path, &safe_excerpt(&message))
}

/// If serde's message is about an unknown name that is much like a known one, suggests that one.
fn with_suggestion(cause: &str) -> Option<String> {
    let (unknown, known) = cause.strip_prefix("unknown ")?.rsplit_once("`, expected ")?;
    let (_, typed) = unknown.split_once('`').filter(|it| it.1.len() <= NAME_BYTES_MAX)?;
    let names = known.split('`').skip(1).step_by(2);
    let nearest = match typed {
        // A record of the API has this name for its policy.
        "materialization" if names.clone().any(|it| it == "policy") => "policy",
        _ => nearest_name(typed, names)?,
    };
    Some(format!("unknown {unknown}`; did you mean `{nearest}`?"))
}
