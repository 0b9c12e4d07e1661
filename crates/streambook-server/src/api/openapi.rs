//! The OpenAPI document, made from the types of the operations.

use std::sync::LazyLock;

use serde_json::{Map, Value, json};
use utoipa::{
    PartialSchema, ToSchema,
    openapi::{RefOr, Schema},
};

use super::{
    http::{
        ACTOR, BYTES, Describe, EVENTS, Endpoint, IDEMPOTENCY_KEY, JSON, JSON_LINES, LAST_EVENT_ID,
        Reply, Work,
    },
    operations,
    route::{Audience, Kind, Route, Target},
    session::Common,
};
use crate::{Problem, problem::PROBLEM_JSON};

const SCHEMAS: &str = "#/components/schemas/";
const IN_PATH: &str = "Percent-encoded. Write the names `.` and `..` as `~.` and `~..`.";
const IF_MATCH: &str = "`*`, or a list of quoted versions of which the stream must be at one.";
const IF_NONE_MATCH: &str =
    "`*`, or a list of quoted versions of which the stream must be at none.";

/// The OpenAPI 3.1 document, as JSON.
pub fn document() -> &'static str {
    static DOCUMENT: LazyLock<String> = LazyLock::new(|| build().to_string());
    &DOCUMENT
}

fn build() -> Value {
    let (mut schemas, mut paths) = (Schemas::default(), json!({}));
    let mut named = vec![("Problem".to_owned(), Problem::schema())];
    Problem::schemas(&mut named);
    Common::schemas(&mut named);
    schemas.add(named);
    for endpoint in operations::all().iter().filter(|it| it.route.audience != Audience::Local) {
        let verb: &str = endpoint.route.verb.into();
        paths[endpoint.route.path()][verb] = operation(endpoint, &mut schemas);
    }
    let components: Map<_, _> = schemas
        .0
        .iter()
        .map(|(name, schema)| (name.clone(), extensible(schemas.tidy(schema))))
        .collect();
    json!({
        "openapi": "3.1.0",
        "info": {"title": "Streambook", "version": env!("CARGO_PKG_VERSION")},
        "paths": paths,
        "security": [{"token": []}, {}],
        "components": {
            "schemas": components,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            "responses": {"Problem": {
                "description": "A refusal (4xx), which wrote nothing, or a fault (5xx).",
                "content": {PROBLEM_JSON: {"schema": {"$ref": format!("{SCHEMAS}Problem")}}},
            }},
        },
    })
}

fn operation(endpoint: &Endpoint, schemas: &mut Schemas) -> Value {
    let (route, (name, mut request)) = (&endpoint.route, schemas.describe(endpoint.request));
    let text = request["description"].take();
    let text = text.as_str().unwrap_or_default();
    let (summary, description) = text.split_once("\n\n").unwrap_or((text, ""));
    let mut parameters = path_parameters(route, &mut request);
    let problem = json!({"$ref": "#/components/responses/Problem"});
    let mut operation = json!({
        "operationId": name,
        "summary": summary.replace('\n', " "),
        "description": description,
        "x-grant": route.grant,
        "x-audience": <&str>::from(route.audience),
        "responses": {"200": success(endpoint.reply, schemas), "4XX": problem, "5XX": problem},
    });
    if route.is_read() && route.target == Target::Stream {
        operation["responses"]["304"] =
            json!({"description": "`If-None-Match` names its version."});
    }
    if route.has_body() && matches!(endpoint.work, Work::Answer(_)) {
        request.as_object_mut().map(|fields| fields.remove("description"));
        let is_required = request["required"].as_array().is_some_and(|it| !it.is_empty());
        operation["requestBody"] =
            json!({"required": is_required, "content": {JSON: {"schema": request}}});
    } else {
        parameters.extend(query_parameters(&request, |_| true));
    }
    if matches!(endpoint.work, Work::Dialogue(_)) {
        let lines = json!({"schema": {"type": "string"}});
        operation["requestBody"] = json!({"content": {JSON_LINES: lines, "text/plain": lines}});
    }
    let common = schemas.tidy(&json!(Common::schema()));
    parameters.extend(query_parameters(&common, |name| route.kind.parameters().contains(&name)));
    parameters.extend(header_parameters(endpoint));
    operation["parameters"] = parameters.into();
    operation
}

/// Moves the fields that the path holds out of `request`.
fn path_parameters(route: &Route, request: &mut Value) -> Vec<Value> {
    let tenant = (route.audience == Audience::Tenant).then_some("tenant");
    let parameter = |name: &str| {
        request["properties"].as_object_mut().map(|fields| fields.remove(name));
        request["required"].as_array_mut().into_iter().for_each(|all| all.retain(|it| it != name));
        let schema = json!({"type": "string", "minLength": 1});
        json!({"name": name, "in": "path", "required": true, "description": IN_PATH, "schema": schema})
    };
    let parameters = tenant.into_iter().chain(route.path_fields()).map(parameter).collect();
    request.as_object_mut().into_iter().for_each(|all| all.retain(|_, value| !value.is_null()));
    parameters
}

fn query_parameters(object: &Value, is_wanted: impl Fn(&str) -> bool) -> Vec<Value> {
    let fields = object["properties"].as_object().into_iter().flatten();
    let parameter = |(name, schema): (&String, &Value)| {
        let is_required = object["required"].as_array().is_some_and(|it| it.contains(&json!(name)));
        let mut schema = never_null(schema.clone());
        let text = schema.as_object_mut().and_then(|it| it.remove("description"));
        let text = text.unwrap_or_else(|| "".into());
        json!({"name": name, "in": "query", "required": is_required, "description": text, "schema": schema})
    };
    fields.filter(|(name, _)| is_wanted(name)).map(parameter).collect()
}

/// A query has no null: a parameter is just left out.
fn never_null(mut schema: Value) -> Value {
    if let Some(choices) = schema["anyOf"].as_array() {
        return choices.iter().find(|it| it["type"] != "null").cloned().unwrap_or_default();
    }
    if let Some(kind) = schema["type"].get(0).cloned() {
        schema["type"] = kind;
    }
    schema.as_object_mut().into_iter().for_each(|all| all.retain(|_, value| !value.is_null()));
    schema
}

fn header_parameters(Endpoint { route, reply, .. }: &Endpoint) -> impl Iterator<Item = Value> {
    let changes = matches!(route.kind, Kind::Write | Kind::Action);
    let headers = [
        (route.kind == Kind::Write, IDEMPOTENCY_KEY, "For a day, a retry gets the first answer."),
        (route.target == Target::Stream, "If-Match", IF_MATCH),
        (route.target == Target::Stream, "If-None-Match", IF_NONE_MATCH),
        (
            route.target == Target::Creation,
            "If-None-Match",
            "With `*`, a name that is taken is 412.",
        ),
        (changes, ACTOR, "Who is recorded, percent-encoded. A token's own name overrides it."),
        (matches!(reply, Reply::Events(_)), LAST_EVENT_ID, "Resumes after this event."),
    ];
    headers.into_iter().filter(|(is_taken, ..)| *is_taken).map(|(_, name, text)| {
        json!({"name": name, "in": "header", "description": text, "schema": {"type": "string"}})
    })
}

fn success(reply: Reply, schemas: &mut Schemas) -> Value {
    let mut each = |describe| json!({"x-item-schema": schemas.describe(describe).1});
    let (text, kind, content) = match reply {
        Reply::JsonLines(item) => ("One item on each line.", JSON_LINES, each(item)),
        Reply::Events(item) => ("One item in the data of each event.", EVENTS, each(item)),
        Reply::Dialogue => ("One object on each line.", JSON_LINES, json!({})),
        Reply::Archive => ("The archive.", BYTES, json!({})),
        Reply::Json(output) => ("Done.", JSON, json!({"schema": schemas.describe(output).1})),
    };
    json!({"description": text, "content": {kind: extensible(content)}})
}

/// A later release may add fields to a response, so no schema that a response uses forbids any. The
/// server still refuses unknown fields in a request.
fn extensible(schema: Value) -> Value {
    match schema {
        Value::Array(items) => items.into_iter().map(extensible).collect(),
        Value::Object(fields) => (fields.into_iter())
            .filter(|(name, value)| !(name == "additionalProperties" && *value == false))
            .map(|(name, value)| (name, extensible(value)))
            .collect(),
        other => other,
    }
}

/// The named schemas that have been met.
#[derive(Default)]
struct Schemas(Map<String, Value>);

impl Schemas {
    fn add(&mut self, named: Vec<(String, RefOr<Schema>)>) {
        self.0.extend(named.into_iter().map(|(name, schema)| (name, json!(schema))));
    }

    fn describe(&mut self, describe: Describe) -> (String, Value) {
        let mut named = Vec::new();
        let (name, schema) = describe(&mut named);
        self.add(named);
        (name, self.tidy(&json!(schema)))
    }

    /// Says what serde does: a flattened struct's fields join its parent's, and of the variants
    /// without a tag the first that fits is taken.
    fn tidy(&self, schema: &Value) -> Value {
        let fields = match schema {
            Value::Array(items) => return items.iter().map(|it| self.tidy(it)).collect(),
            Value::Object(fields) => fields,
            other => return other.clone(),
        };
        let renamed =
            |name: &String| if name == "oneOf" { "anyOf".to_owned() } else { name.clone() };
        let mut fields: Map<_, _> =
            fields.iter().map(|(name, value)| (renamed(name), self.tidy(value))).collect();
        // utoipa calls an unsigned number signed, with a minimum.
        if fields.get("minimum").is_some_and(Value::is_number) && !fields.contains_key("maximum") {
            let is_narrow = fields.remove("format").is_some_and(|it| it == "int32");
            let most = if is_narrow { u32::MAX.into() } else { u64::MAX };
            fields.insert("maximum".to_owned(), most.into());
        }
        if let Some(Value::Array(parts)) = fields.remove("allOf") {
            let (mut properties, mut required) = (Map::new(), Vec::new());
            for part in parts {
                let name = part["$ref"].as_str().and_then(|it| it.strip_prefix(SCHEMAS));
                let part =
                    name.and_then(|it| self.0.get(it)).map(|it| self.tidy(it)).unwrap_or(part);
                properties.extend(part["properties"].as_object().cloned().unwrap_or_default());
                required.extend(part["required"].as_array().cloned().unwrap_or_default());
            }
            let joined = [("type", "object".into()), ("properties", properties.into())];
            let joined = joined.into_iter().chain([("required", required.into())]);
            fields.extend(joined.map(|(name, value)| (name.to_owned(), value)));
        }
        fields.into()
    }
}
