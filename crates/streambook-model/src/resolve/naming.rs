//! Expanding a table name template.

use std::{cell::LazyCell, collections::BTreeMap};

use crate::{
    Error, Properties, Result, StreamIdentifier, TableIdentifier, TableNaming, check::check_limit,
};

enum Piece<'a> {
    Literal(&'a str),
    Namespace,
    Name,
    LogicalName,
    Property(&'a str),
    Unknown(&'a str),
}

/// One pass, left to right. Whatever is not `${`, some characters and `}` is literal.
fn pieces(mut template: &str) -> impl Iterator<Item = Piece<'_>> {
    std::iter::from_fn(move || {
        let Some(opened) = template.strip_prefix("${") else {
            let (literal, rest) = template.split_at(template.find("${").unwrap_or(template.len()));
            template = rest;
            return (!literal.is_empty()).then_some(Piece::Literal(literal));
        };
        let Some((variable, rest)) = opened.split_once('}') else {
            return Some(Piece::Literal(std::mem::take(&mut template)));
        };
        template = rest;
        Some(match variable {
            "" => Piece::Literal("${}"),
            "stream.namespace" => Piece::Namespace,
            "stream.name" => Piece::Name,
            "stream.logicalName" => Piece::LogicalName,
            _ => variable
                .strip_prefix("stream.property.")
                .map_or(Piece::Unknown(variable), Piece::Property),
        })
    })
}

/// The keys of the properties that a template reads.
pub(crate) fn properties_in(template: &str) -> impl Iterator<Item = &str> {
    pieces(template).filter_map(|it| if let Piece::Property(key) = it { Some(key) } else { None })
}

/// The text that a template puts around its variables.
pub(crate) fn literals_in(template: &str) -> impl Iterator<Item = &str> {
    pieces(template).filter_map(|it| if let Piece::Literal(text) = it { Some(text) } else { None })
}

impl TableNaming {
    /// The table of a stream with these properties.
    ///
    /// # Errors
    /// A variable is unknown, a property is missing or blank, or a name comes out blank or longer
    /// than [`PROPERTIES_BYTES_MAX`](crate::limits::PROPERTIES_BYTES_MAX).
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
        // Each once, since a long template could otherwise pass over a large map again and again.
        let logical_name = LazyCell::new(|| id.logical_name(properties));
        let by_key = LazyCell::new(|| BTreeMap::from_iter(properties));
        let property = |key| by_key.get(key).copied().filter(|value| !value.trim().is_empty());
        let mut name = String::new();
        for piece in pieces(&self.table_name_template) {
            name.push_str(match piece {
                Piece::Literal(text) => text,
                Piece::Namespace => &id.namespace,
                Piece::Name => &id.name,
                Piece::LogicalName => &logical_name,
                Piece::Property(key) => property(key).ok_or_else(|| {
                    unusable(format!("needs the property {key:?}, which is missing or blank"))
                })?,
                Piece::Unknown(variable) => {
                    return Err(unusable(format!("has the unknown variable {variable:?}")));
                }
            });
            check_limit("bytes in a table name", name.len(), crate::limits::PROPERTIES_BYTES_MAX)?;
        }
        if name.trim().is_empty() {
            return Err(unusable("gives a blank name".to_owned()));
        }
        let namespace = self.table_namespace_prefix.as_ref().unwrap_or(&id.namespace);
        if namespace.is_empty() {
            return Err(unusable("comes with an empty table namespace".to_owned()));
        }
        Ok(TableIdentifier::new(namespace, name))
    }

    pub(super) fn unknown_variables(&self) -> impl Iterator<Item = &str> {
        pieces(&self.table_name_template).filter_map(|piece| match piece {
            Piece::Unknown(variable) => Some(variable),
            _ => None,
        })
    }
}
