//! Expands a table name template.

use std::{borrow::Cow, cell::LazyCell, collections::BTreeMap};

use crate::{
    check::check_limit,
    error::{Error, Result},
    secrets::is_secret,
    types::{
        LOGICAL_NAME_PROPERTY, Properties, Replacement, StreamIdentifier, TableIdentifier,
        TableNaming,
    },
};

enum Token<'a> {
    Literal(&'a str),
    Namespace,
    Name,
    LogicalName,
    Property(&'a str),
    Unknown(&'a str),
}

/// Splits a template in one pass. Whatever is not `${`, some characters and `}` is literal.
fn tokens(mut template: &str) -> impl Iterator<Item = Token<'_>> {
    std::iter::from_fn(move || {
        let Some(opened) = template.strip_prefix("${") else {
            let (literal, rest) = template.split_at(template.find("${").unwrap_or(template.len()));
            template = rest;
            return (!literal.is_empty()).then_some(Token::Literal(literal));
        };
        let Some((variable, rest)) = opened.split_once('}') else {
            return Some(Token::Literal(std::mem::take(&mut template)));
        };
        template = rest;
        Some(match variable {
            "" => Token::Literal("${}"),
            "stream.namespace" => Token::Namespace,
            "stream.name" => Token::Name,
            "stream.logicalName" => Token::LogicalName,
            _ => variable
                .strip_prefix("stream.property.")
                .map_or(Token::Unknown(variable), Token::Property),
        })
    })
}

/// The keys of the properties that a template reads.
pub(crate) fn properties_in(template: &str) -> impl Iterator<Item = &str> {
    tokens(template).filter_map(|it| if let Token::Property(key) = it { Some(key) } else { None })
}

/// The text that a template puts around its variables.
pub(crate) fn literals_in(template: &str) -> impl Iterator<Item = &str> {
    tokens(template).filter_map(|it| if let Token::Literal(text) = it { Some(text) } else { None })
}

/// The part of a table's `name` that holds the logical name, if the template reads that. It may
/// include the values of neighbouring variables.
pub(crate) fn logical_name_in<'a>(template: &str, mut name: &'a str) -> Option<&'a str> {
    let tokens = Vec::from_iter(tokens(template));
    let at = tokens.iter().position(|it| matches!(it, Token::LogicalName))?;
    for token in &tokens[..at] {
        if let Token::Literal(text) = token {
            name = name.split_once(text)?.1;
        }
    }
    for token in tokens[at..].iter().rev() {
        if let Token::Literal(text) = token {
            name = name.rsplit_once(text)?.0;
        }
    }
    Some(name)
}

impl TableNaming {
    /// The table of a stream with these properties.
    ///
    /// # Errors
    /// A variable is unknown, a property is missing or blank, characters of a secret would be
    /// replaced, or a name comes out blank or longer than
    /// [`PROPERTIES_BYTES_MAX`](crate::limits::PROPERTIES_BYTES_MAX).
    pub fn expand(
        &self,
        id: &StreamIdentifier,
        properties: &Properties,
    ) -> Result<TableIdentifier> {
        let unusable = |cause: String| {
            Error::invalid(format!(
                "the table name template {:?} {cause}",
                self.table_name_template
            ))
        };
        // Each is computed once, since a long template could otherwise scan a large map again and
        // again.
        let logical_name = LazyCell::new(|| id.logical_name(properties));
        let is_name_secret = LazyCell::new(|| {
            *logical_name != id.name && is_secret(LOGICAL_NAME_PROPERTY, &logical_name)
        });
        let by_key = LazyCell::new(|| BTreeMap::from_iter(properties));
        let property = |key| by_key.get(key).copied().filter(|value| !value.trim().is_empty());
        let mut name = String::new();
        for token in tokens(&self.table_name_template) {
            name.push_str(&match token {
                Token::Literal(text) => Cow::Borrowed(text),
                Token::Namespace => self.replaced(&id.namespace),
                Token::Name => self.replaced(&id.name),
                // Redaction could no longer recognise a secret whose characters were replaced.
                Token::LogicalName if self.replace.is_some() && *is_name_secret => {
                    return Err(unusable("would alter the secret in the logical name".to_owned()));
                }
                Token::LogicalName => self.replaced(&logical_name),
                Token::Property(key) => {
                    let value = property(key).ok_or_else(|| {
                        unusable(format!("needs the property {key:?}, which is missing or blank"))
                    })?;
                    if self.replace.is_some() && is_secret(key, value) {
                        return Err(unusable(format!("would alter the secret in {key:?}")));
                    }
                    self.replaced(value)
                }
                Token::Unknown(variable) => {
                    return Err(unusable(format!("has the unknown variable {variable:?}")));
                }
            });
            check_limit("bytes in a table name", name.len(), crate::limits::PROPERTIES_BYTES_MAX)?;
        }
        if name.trim().is_empty() {
            return Err(unusable("gives a blank name".to_owned()));
        }
        let prefix = self.table_namespace_prefix.as_deref();
        let namespace = prefix.map_or_else(|| self.replaced(&id.namespace), Cow::Borrowed);
        if namespace.is_empty() {
            return Err(unusable("comes with an empty table namespace".to_owned()));
        }
        Ok(TableIdentifier::new(namespace, name))
    }

    fn replaced<'a>(&self, text: &'a str) -> Cow<'a, str> {
        match &self.replace {
            Some(Replacement { characters, with }) => {
                Cow::Owned(text.replace(|it| characters.contains(it), with))
            }
            None => Cow::Borrowed(text),
        }
    }

    pub(super) fn unknown_variables(&self) -> impl Iterator<Item = &str> {
        tokens(&self.table_name_template).filter_map(|token| match token {
            Token::Unknown(variable) => Some(variable),
            _ => None,
        })
    }
}
