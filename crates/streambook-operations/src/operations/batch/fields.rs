//! The fields of one line. Each is parsed when the line's operation takes it.

use std::{borrow::Cow, collections::BTreeMap};

use serde::{
    Deserialize,
    de::value::{self, UnitDeserializer},
};
use serde_json::{Value, value::RawValue};
use streambook::{Error, Result};
use streambook_text::{When, parse_when};

use crate::json;

/// The arguments of one kind of line. Their schema describes that line in the OpenAPI document.
pub trait FromFields: utoipa::ToSchema + Sized {
    fn from_fields(line: &mut Fields<'_>) -> Result<Self>;
}

/// Declares a struct that is [`FromFields`]. It takes each field in order, with [`Fields::take`] or
/// with the method that follows `=`.
macro_rules! arguments {
    ($visibility:vis struct $name:ident {
        $($(#[$($attribute:tt)*])* $field:ident: $type:ty $(= $method:ident)?),* $(,)?
    }) => {
        #[derive(utoipa::ToSchema)]
        $visibility struct $name {
            $($(#[$($attribute)*])* $field: $type),*
        }

        impl FromFields for $name {
            fn from_fields(_line: &mut Fields<'_>) -> Result<Self> {
                Ok(Self { $($field: arguments!(@take _line, $field $(, $method)?)),* })
            }
        }
    };
    (@take $line:ident, $field:ident) => {
        $line.take(stringify!($field))?
    };
    (@take $line:ident, $field:ident, $method:ident) => {
        $line.$method(stringify!($field))?
    };
}
pub(super) use arguments;

#[derive(PartialEq, Eq, PartialOrd, Ord, Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

/// The fields of a line that have not been taken yet.
pub struct Fields<'a>(BTreeMap<Name<'a>, &'a RawValue>);

impl<'a> Fields<'a> {
    pub fn parse(line: &'a str) -> Result<Self> {
        if !line.trim_start().starts_with('{') {
            return Err(Error::invalid("each line must be one JSON object"));
        }
        serde_json::from_str(line).map(Self).map_err(|error| {
            let cause = error.to_string().replace(" line 1 column", " column");
            Error::invalid(format!("the line is not JSON: {cause}"))
        })
    }

    /// Takes a field that may be missing or null.
    pub fn optional<T: Deserialize<'a>>(&mut self, name: &'static str) -> Result<Option<T>> {
        match self.0.remove(&Name(name.into())) {
            Some(raw) => json::parse(name, without_zero_fraction(raw)),
            None => Ok(None),
        }
    }

    /// Takes a field, which may be missing or null only if `T` is an `Option`.
    pub fn take<T: Deserialize<'a>>(&mut self, name: &'static str) -> Result<T> {
        let none = || T::deserialize(UnitDeserializer::<value::Error>::new()).ok();
        self.optional(name)?.or_else(none).ok_or_else(|| {
            let mut message = format!("missing field `{name}`");
            if !self.0.is_empty() {
                // The field may be there under a mistyped name.
                message += &format!("; the line has {}", self.names());
            }
            Error::invalid(message)
        })
    }

    /// Takes a field that holds a boolean, 0 or 1.
    pub fn flag(&mut self, name: &'static str) -> Result<Option<bool>> {
        let Some(value) = self.optional::<Value>(name)? else { return Ok(None) };
        match (value.as_bool(), value.as_u64()) {
            (Some(flag), _) => Ok(Some(flag)),
            (_, Some(number @ (0 | 1))) => Ok(Some(number == 1)),
            _ => Err(Error::invalid(format!("{name}: expected true, false, 0 or 1"))),
        }
    }

    /// Takes a field that holds epoch milliseconds, RFC 3339 or `now`.
    pub fn time(&mut self, name: &'static str) -> Result<Option<When>> {
        let Some(raw) = self.optional::<&RawValue>(name)? else { return Ok(None) };
        let when = match serde_json::from_str::<String>(raw.get()) {
            Ok(text) => parse_when(&text)
                .map_err(|cause| Error::invalid(json::safe_excerpt(&format!("{name}: {cause}"))))?,
            Err(_) => When::At(json::parse(name, without_zero_fraction(raw))?),
        };
        Ok(Some(when))
    }

    /// Refuses the fields that the operation did not take.
    pub fn refuse_unknown(self, op: &str) -> Result<()> {
        if self.0.is_empty() {
            return Ok(());
        }
        Err(Error::invalid(format!("unknown field {} in {op}", self.names())))
    }

    fn names(&self) -> String {
        let names: Vec<_> = self.0.keys().map(|Name(name)| format!("`{name}`")).collect();
        json::safe_excerpt(&names.join(", "))
    }
}

/// Spreadsheets and data frames write a whole number as `2.0`.
fn without_zero_fraction(raw: &RawValue) -> &str {
    raw.get().strip_suffix(".0").unwrap_or(raw.get())
}
