//! Takes a feed's identity from the path of its file.

use std::{
    borrow::Cow,
    collections::HashSet,
    fmt,
    ops::Range,
    path::{Component, Path},
    str::FromStr,
};

use percent_encoding::percent_decode_str;
use streambook_model::{Error, Result};

use super::values::{Field, Identity};
use crate::file_names::{is_archive, without_container_suffixes};

/// The name that Hive gives the partition of rows whose value is null.
const HIVE_NULL: &str = "__HIVE_DEFAULT_PARTITION__";

/// Matches the end of a path, such as `{exchange}/{datatype}/{symbol}-*.csv`.
///
/// `*` and a field match within one name, and `**` matches any number of directories. The suffix
/// of a compressed file or an archive, such as `.gz` or `.zip`, need not be in the pattern.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PathPattern {
    text: String,
    tokens: Vec<Token>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Token {
    Literal(String),
    Field(Field),
    Star,
    /// `**/`
    Directories,
}

impl FromStr for PathPattern {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let invalid = |cause: &str| Error::invalid(format!("the path pattern {text:?} {cause}"));
        let mut tokens = Vec::new();
        let mut rest = text.trim_start_matches("./").trim_start_matches('/');
        while !rest.is_empty() {
            let (token, length) = if rest.starts_with("**/") {
                (Token::Directories, 3)
            } else if rest.starts_with('*') {
                (Token::Star, 1)
            } else if rest.starts_with('{') {
                let end = rest.find('}').ok_or_else(|| invalid("has a { without a }"))?;
                let field = rest[1..end].parse().ok().filter(|it| *it != Field::Time);
                let allowed = "may name only {exchange}, {market_type}, {symbol} and {datatype}; \
                             * matches anything else";
                (Token::Field(field.ok_or_else(|| invalid(allowed))?), end + 1)
            } else {
                let end = rest.find(['*', '{']).unwrap_or(rest.len());
                (Token::Literal(rest[..end].to_owned()), end)
            };
            if matches!((tokens.last(), &token), (Some(Token::Field(_)), Token::Field(_))) {
                return Err(invalid("has two fields with nothing between them"));
            }
            tokens.push(token);
            rest = &rest[length..];
        }
        match tokens.len() {
            1..=64 => Ok(Self { text: text.to_owned(), tokens }),
            _ => Err(invalid("must have between 1 and 64 parts")),
        }
    }
}

impl fmt::Display for PathPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.fmt(f)
    }
}

impl PathPattern {
    /// Returns the fields that `path` gives, or `None` if it does not match.
    pub(crate) fn identity(&self, path: &Path) -> Option<Identity> {
        let mut names = Vec::new();
        for component in path.components() {
            match component {
                Component::Normal(name) => names.push(name.to_string_lossy()),
                Component::ParentDir => {
                    names.pop();
                }
                _ => {}
            }
        }
        let path = names.join("/");
        self.match_end(&path)
            .or_else(|| without_container_suffixes(&path).find_map(|path| self.match_end(path)))
    }

    /// Returns whether the pattern ends in the suffix of an archive, and so matches no member.
    pub(crate) fn names_archives(&self) -> bool {
        is_archive(Path::new(&self.text))
    }

    /// Matches the shortest run of names at the end of `path` that fits the pattern.
    fn match_end(&self, path: &str) -> Option<Identity> {
        let mut matcher = Matcher {
            tokens: &self.tokens,
            path,
            captures: Vec::new(),
            failed_states: HashSet::new(),
        };
        let mut starts = path.rmatch_indices('/').map(|(slash, _)| slash + 1).chain([0]);
        if !starts.any(|start| matcher.matches(0, start)) {
            return None;
        }
        let mut identity = Identity::default();
        for (field, range) in matcher.captures {
            let mut value = Cow::Borrowed(&path[range.clone()]);
            // Hive names a directory `key=value`, and escapes the value as a URL does.
            if path[..range.start].ends_with('=') {
                if value == HIVE_NULL {
                    return None;
                }
                value = percent_decode_str(&path[range]).decode_utf8().unwrap_or(value);
            }
            // A field that the pattern names twice must have the same value both times.
            if *identity[field as usize].get_or_insert_with(|| value.to_string()) != value {
                return None;
            }
        }
        Some(identity)
    }
}

/// The state of a backtracking match against one path.
struct Matcher<'a> {
    tokens: &'a [Token],
    path: &'a str,
    captures: Vec<(Field, Range<usize>)>,
    /// The pairs of token and offset that have failed. Skipping them avoids exponential time.
    failed_states: HashSet<(usize, usize)>,
}

impl Matcher<'_> {
    /// Returns whether the tokens from `index` on match the path from the offset `at` to its end.
    fn matches(&mut self, index: usize, at: usize) -> bool {
        let rest = &self.path[at..];
        let Some(token) = self.tokens.get(index) else { return rest.is_empty() };
        if self.failed_states.contains(&(index, at)) {
            return false;
        }
        let name = rest.split('/').next().unwrap_or_default();
        let mut lengths = (0..=name.len()).filter(|length| name.is_char_boundary(*length));
        let matched = match token {
            Token::Literal(text) => {
                rest.get(..text.len()).is_some_and(|start| start.eq_ignore_ascii_case(text))
                    && self.matches(index + 1, at + text.len())
            }
            Token::Star => lengths.any(|length| self.matches(index + 1, at + length)),
            Token::Directories => (rest.match_indices('/').map(|(slash, _)| slash + 1))
                .chain([0])
                .any(|length| self.matches(index + 1, at + length)),
            Token::Field(field) => {
                let mut lengths =
                    self.length_before_date(index, name).into_iter().chain(lengths.skip(1));
                let length = lengths.find(|length| self.matches(index + 1, at + length));
                if let Some(length) = length {
                    self.captures.push((*field, at..at + length));
                }
                length.is_some()
            }
        };
        if !matched {
            self.failed_states.insert((index, at));
        }
        matched
    }

    /// Returns the length of `name` before a date, which a field that precedes `*` tries first.
    ///
    /// A field is otherwise as short as it can be, so `{symbol}-*` would cut `BTC-USD-20240315` to
    /// `BTC`. This applies only if everything before the date is in one letter case.
    fn length_before_date(&self, index: usize, name: &str) -> Option<usize> {
        let [Token::Literal(separator), Token::Star, ..] = &self.tokens[index + 1..] else {
            return None;
        };
        let is_date = |text: &str| {
            let digits = text.bytes().take_while(u8::is_ascii_digit).count();
            digits >= 4 && digits % 2 == 0 && text.starts_with("20")
        };
        let mut ends = name.match_indices(separator.as_str()).map(|(end, _)| end);
        let end = ends.find(|end| *end > 0 && is_date(&name[end + separator.len()..]))?;
        let value = &name[..end];
        (!value.contains(char::is_lowercase) || !value.contains(char::is_uppercase)).then_some(end)
    }
}
