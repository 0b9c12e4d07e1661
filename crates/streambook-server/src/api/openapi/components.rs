//! The named schemas of the document. A generated client has one type for each.

use serde_json::{Map, Value, json};
use streambook_operations::operation::{Describe, Description};

use super::{
    description,
    unions::{name_variants, order_variants},
};

const SCHEMAS: &str = "#/components/schemas/";
/// Nothing refers to these, since their fields only occur within other records. They stay because
/// release 135b6b4 had them.
const RELEASED_PARTS: [&str; 8] =
    ["Entry", "Feeds", "Lag", "Payload", "PresenceCounts", "Skipper", "Topic", "Verification"];

pub(super) fn reference(name: &str) -> Value {
    json!({"$ref": format!("{SCHEMAS}{name}")})
}

/// Returns the component that `schema` refers to, if it is a reference.
pub(super) fn resolve<'a>(schema: &Value, components: &'a Map<String, Value>) -> Option<&'a Value> {
    components.get(schema["$ref"].as_str()?.strip_prefix(SCHEMAS)?)
}

pub(super) struct Components {
    /// The schemas that utoipa finds within others, as it gives them.
    referred: Map<String, Value>,
    /// The schemas that operations refer to. They replace those of the same name in `referred`.
    named: Map<String, Value>,
    /// The JSON bodies of requests, which alone forbid unknown fields.
    bodies: Map<String, Value>,
}

impl Components {
    pub(super) fn new() -> Self {
        let time = json!({
            "description": "Epoch milliseconds, or RFC 3339 with an offset. It is not before 1970.",
            "anyOf": [
                reference("UnixMs"),
                {"type": "string", "format": "date-time"},
                {"type": "string", "pattern": "^[0-9]+$"},
            ],
        });
        let named = Map::from_iter([("Time".to_owned(), time)]);
        Self { referred: Map::new(), named, bodies: Map::new() }
    }

    /// Returns the name of an operation, and the schema of all its arguments.
    pub(super) fn arguments(&mut self, describe: Describe) -> (String, Value) {
        let (names, schema) = self.describe(describe);
        (names.concat(), accept_rfc_3339(schema))
    }

    /// Names the body of an operation, and returns a reference to it.
    pub(super) fn body(&mut self, operation: &str, schema: Value) -> Value {
        // Each operation has its own, so that one can gain a field without another.
        let name = format!("{operation}Body");
        self.bodies.insert(name.clone(), schema);
        reference(&name)
    }

    /// Names a line of a streamed request, and returns a reference to it.
    pub(super) fn input_line(&mut self, describe: Describe) -> Value {
        let (name, schema) = self.arguments(describe);
        self.add(&name, schema)
    }

    /// Names each record in an answer, and returns a schema that refers to them.
    pub(super) fn output(&mut self, describe: Describe) -> Value {
        let (names, schema) = self.describe(describe);
        let names: Vec<_> = names.iter().map(String::as_str).filter(|it| *it != "Arc").collect();
        self.name_records(&names, schema)
    }

    /// `names` are those of a type and of its arguments, whose schemas are in line in `schema`.
    fn name_records(&mut self, names: &[&str], mut schema: Value) -> Value {
        let (argument_at, name) = match names {
            [] | ["()" | "bool" | "String"] => return schema,
            [record] => return self.add(record, schema),
            ["Vec", ..] => ("/items", None),
            ["Option", ..] => ("/anyOf/1", None),
            ["Page" | "WatchablePage", item @ ..] => {
                let item = if item == ["String"] { "Name".to_owned() } else { item.concat() };
                ("/properties/items/items", Some(format!("{item}Page")))
            }
            ["Written", "()"] => ("/properties/result", Some("Written".to_owned())),
            ["Written", "bool"] => ("/properties/result", Some("WrittenBoolean".to_owned())),
            ["Written", ..] => ("/properties/result", Some(names.concat())),
            _ => unreachable!("the generic type {names:?} needs a rule for its name"),
        };
        if let Some(argument) = schema.pointer_mut(argument_at) {
            *argument = self.name_records(&names[1..], argument.take());
        }
        match name {
            Some(name) => self.add(&name, schema),
            None => schema,
        }
    }

    fn add(&mut self, name: &str, schema: Value) -> Value {
        let earlier = self.named.insert(name.to_owned(), schema);
        debug_assert!(
            earlier.is_none_or(|it| it == self.named[name]),
            "two types are named {name}"
        );
        reference(name)
    }

    fn describe(&mut self, describe: Describe) -> (Vec<String>, Value) {
        let mut referred = Vec::new();
        let Description { names, schema } = describe(&mut referred);
        self.referred.extend(referred.into_iter().map(|(name, schema)| (name, json!(schema))));
        (names, self.normalize(&json!(schema)))
    }

    /// Returns the schemas that `paths` need, by name.
    pub(super) fn finish(self, paths: &Value) -> Map<String, Value> {
        let referred = self.referred.iter().map(|(name, it)| (name.clone(), self.normalize(it)));
        let mut unsplit: Map<_, _> = referred.collect();
        let text = json!([paths, unsplit, self.named, self.bodies]).to_string();
        let is_used = |name: &str| text.contains(&format!("\"{SCHEMAS}{name}\""));
        unsplit.retain(|name, _| is_used(name) || RELEASED_PARTS.contains(&name.as_str()));
        unsplit.extend(self.named);
        let mut all = self.bodies;
        for (name, schema) in unsplit {
            for (name, schema) in name_variants(name, allow_extra_fields(schema)) {
                debug_assert!(!all.contains_key(&name), "two types are named {name}");
                all.insert(name, schema);
            }
        }
        order_variants(&mut all);
        all
    }

    /// Rewrites utoipa's schema to match what serde does. A flattened struct's fields join those of
    /// its parent, and an untagged enum takes the first variant that fits. Descriptions lose what
    /// only rustdoc can show.
    fn normalize(&self, schema: &Value) -> Value {
        let fields = match schema {
            Value::Array(items) => return items.iter().map(|it| self.normalize(it)).collect(),
            Value::Object(fields) => fields,
            other => return other.clone(),
        };
        let renamed =
            |name: &String| if name == "oneOf" { "anyOf".to_owned() } else { name.clone() };
        let mut fields: Map<_, _> =
            fields.iter().map(|(name, value)| (renamed(name), self.normalize(value))).collect();
        if let Some(Value::String(text)) = fields.get_mut("description") {
            *text = description::from_doc_comment(text);
        }
        // utoipa describes an unsigned number as a signed one with a minimum.
        if fields.get("minimum").is_some_and(Value::is_number) && !fields.contains_key("maximum") {
            let is_narrow = fields.remove("format").is_some_and(|it| it == "int32");
            let maximum = if is_narrow { u32::MAX.into() } else { u64::MAX };
            fields.insert("maximum".to_owned(), maximum.into());
        }
        if let Some(Value::Array(parts)) = fields.remove("allOf") {
            let mut properties = Map::new();
            let mut required = Vec::new();
            for part in parts {
                let part =
                    resolve(&part, &self.referred).map(|it| self.normalize(it)).unwrap_or(part);
                properties.extend(part["properties"].as_object().cloned().unwrap_or_default());
                required.extend(part["required"].as_array().cloned().unwrap_or_default());
            }
            fields.insert("type".to_owned(), "object".into());
            fields.insert("properties".to_owned(), properties.into());
            fields.insert("required".to_owned(), required.into());
        }
        fields.into()
    }
}

/// A later release may add fields to a response, so no schema that a response uses forbids any. The
/// server still refuses unknown fields in a request.
fn allow_extra_fields(schema: Value) -> Value {
    match schema {
        Value::Array(items) => items.into_iter().map(allow_extra_fields).collect(),
        Value::Object(fields) => (fields.into_iter())
            .filter(|(name, value)| !(name == "additionalProperties" && *value == false))
            .map(|(name, value)| (name, allow_extra_fields(value)))
            .collect(),
        other => other,
    }
}

/// Makes each time in a request a `Time`. The records that it shares with answers stay as they are.
fn accept_rfc_3339(schema: Value) -> Value {
    match schema {
        Value::Array(items) => items.into_iter().map(accept_rfc_3339).collect(),
        Value::Object(fields) => {
            fields.into_iter().map(|(name, value)| (name, accept_rfc_3339(value))).collect()
        }
        target if target == reference("UnixMs")["$ref"] => reference("Time")["$ref"].take(),
        other => other,
    }
}
