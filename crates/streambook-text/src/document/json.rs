//! Reads JSON into the tree that TOML is read into, so that one reader finds the mistakes of both.

use std::{fmt, ops::Range};

use serde::{
    Deserializer,
    de::{MapAccess, Visitor},
};
use serde_json::value::RawValue;
use streambook_model::{
    ErrorCode,
    document::Mistake,
    internal::{FieldPath, MistakeInternals, Segment},
};
use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

use super::read::{Node, is_map, mistake_at};

/// No field of a document lies this deep. Each level reads its text again, so this bounds the time.
const DEPTH_MAX: usize = 12;

pub(super) fn tree(text: &str) -> Result<Node<'_>, Mistake> {
    let whole = serde_json::from_str(text).map_err(|error| {
        // A full parse has the more exact message, such as for a trailing comma.
        let error = serde_json::from_str::<serde_json::Value>(text).err().unwrap_or(error);
        let message = format!("this is not valid JSON: {error}");
        let mut mistake = Mistake::new(FieldPath::default(), ErrorCode::InvalidArgument, &message);
        mistake.line = Some(error.line());
        mistake
    })?;
    Reader { text, path: FieldPath::default() }.node(whole)
}

struct Reader<'a> {
    text: &'a str,
    /// Where the reader is.
    path: FieldPath,
}

impl<'a> Reader<'a> {
    fn node(&mut self, raw: &'a RawValue) -> Result<Node<'a>, Mistake> {
        let json = raw.get();
        let value = match json.as_bytes().first() {
            _ if self.path.0.len() > DEPTH_MAX => {
                return Err(self.mistake(raw, "nested too deeply"));
            }
            Some(b'{') => self.object(raw)?,
            Some(b'[') => self.list(raw)?,
            Some(b'"') => DeValue::String(self.string(raw)?.into()),
            Some(b'n') => return Err(self.mistake(raw, "null is not a value here: leave it out")),
            // JSON's numbers and booleans are valid TOML.
            _ => DeValue::parse(json).map_err(|it| self.mistake(raw, it.message()))?.into_inner(),
        };
        Ok(Spanned::new(self.span(raw), value))
    }

    fn object(&mut self, raw: &'a RawValue) -> Result<DeValue<'a>, Mistake> {
        let members = raw.deserialize_map(Members).map_err(|it| self.mistake(raw, it))?;
        let is_map = is_map(&self.path);
        let mut table = DeTable::new();
        // A field that is null is not set. A property cannot be null.
        for (raw_key, value) in members.into_iter().filter(|it| is_map || it.1.get() != "null") {
            let key = self.string(raw_key)?;
            self.path.0.push(Segment::Key(key.clone()));
            let value = self.node(value)?;
            if is_map && value.get_ref().is_table() {
                return Err(self.mistake(raw_key, "expected a string, found an object"));
            }
            if table.insert(Spanned::new(self.span(raw_key), key.into()), value).is_some() {
                return Err(self.mistake(raw_key, "duplicate key"));
            }
            self.path.0.pop();
        }
        Ok(DeValue::Table(table))
    }

    fn list(&mut self, raw: &'a RawValue) -> Result<DeValue<'a>, Mistake> {
        let items: Vec<&RawValue> =
            serde_json::from_str(raw.get()).map_err(|it| self.mistake(raw, it))?;
        let nodes = items.into_iter().enumerate().map(|(index, item)| {
            self.path.0.push(Segment::Index(index));
            let node = self.node(item);
            self.path.0.pop();
            node
        });
        nodes.collect::<Result<_, _>>().map(DeValue::Array)
    }

    fn string(&self, raw: &RawValue) -> Result<String, Mistake> {
        // The syntax was checked with the whole text, but not what the escapes stand for.
        serde_json::from_str(raw.get()).map_err(|_| self.mistake(raw, "an escape is not Unicode"))
    }

    fn span(&self, raw: &RawValue) -> Range<usize> {
        let start = raw.get().as_ptr().addr() - self.text.as_ptr().addr();
        start..start + raw.get().len()
    }

    fn mistake(&self, raw: &RawValue, message: impl ToString) -> Mistake {
        mistake_at(self.text, self.span(raw).start, self.path.clone(), &message.to_string())
    }
}

/// Lists the members of an object as they are written. A map would hide a key that is repeated.
struct Members;

impl<'a> Visitor<'a> for Members {
    type Value = Vec<(&'a RawValue, &'a RawValue)>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect()
    }
}
