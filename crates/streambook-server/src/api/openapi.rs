//! The OpenAPI document, made from the types of the operations.

use std::sync::LazyLock;

use serde_json::{Map, Value, json};
use streambook_operations::{
    problem::{PROBLEM_JSON, Problem},
    route::{Audience, Kind, Route, Target},
    session::CommonParameters,
    wire::{ACTOR, EVENT_STREAM, IDEMPOTENCY_KEY, JSON, JSON_LINES, LAST_EVENT_ID, OCTET_STREAM},
};
use utoipa::{
    PartialSchema, ToSchema,
    openapi::{RefOr, Schema},
};

use super::{
    endpoint::{Describe, Endpoint, ResponseShape, Work},
    endpoints,
};

const SCHEMAS: &str = "#/components/schemas/";
const IN_PATH: &str = "Percent-encoded. Write the names `.` and `..` as `~.` and `~..`.";
const IF_MATCH: &str = "`*`, or a list of quoted versions of which the stream must be at one.";
const IF_NONE_MATCH: &str =
    "`*`, or a list of quoted versions of which the stream must be at none.";

/// Returns the OpenAPI 3.1 document, as JSON.
pub fn document() -> &'static str {
    static DOCUMENT: LazyLock<String> = LazyLock::new(|| build().to_string());
    &DOCUMENT
}

fn build() -> Value {
    let mut schemas = Schemas::default();
    let mut paths = json!({});
    let mut named = vec![("Problem".to_owned(), Problem::schema())];
    Problem::schemas(&mut named);
    CommonParameters::schemas(&mut named);
    schemas.add(named);
    for endpoint in endpoints::all().iter().filter(|it| it.route.audience != Audience::Local) {
        let method: &str = endpoint.route.method.into();
        paths[endpoint.route.path()][method] = operation(endpoint, &mut schemas);
    }
    let components: Map<_, _> = schemas
        .0
        .iter()
        .map(|(name, schema)| (name.clone(), allow_extra_fields(schemas.normalize(schema))))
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
    let route = &endpoint.route;
    let (name, mut request) = schemas.describe(endpoint.request);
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
        "responses": {"200": success(endpoint.response, schemas), "4XX": problem, "5XX": problem},
    });
    if route.is_read() && route.target == Target::Stream {
        operation["responses"]["304"] =
            json!({"description": "`If-None-Match` names its version."});
    }
    if endpoint.has_json_body() {
        remove_field(&mut request, "description");
        let is_required = request["required"].as_array().is_some_and(|it| !it.is_empty());
        operation["requestBody"] =
            json!({"required": is_required, "content": {JSON: {"schema": request}}});
    } else {
        parameters.extend(query_parameters(&request, |_| true));
    }
    if matches!(endpoint.work, Work::BidiStream(_)) {
        let lines = json!({"schema": {"type": "string"}});
        operation["requestBody"] = json!({"content": {JSON_LINES: lines, "text/plain": lines}});
    }
    let common = schemas.normalize(&json!(CommonParameters::schema()));
    parameters.extend(query_parameters(&common, |name| route.kind.parameters().contains(&name)));
    parameters.extend(header_parameters(endpoint));
    operation["parameters"] = parameters.into();
    operation
}

/// Moves the fields that the path holds out of `request`.
fn path_parameters(route: &Route, request: &mut Value) -> Vec<Value> {
    let tenant = (route.audience == Audience::Tenant).then_some("tenant");
    let mut parameters = Vec::new();
    for name in tenant.into_iter().chain(route.path_fields()) {
        remove_field(&mut request["properties"], name);
        if let Some(required) = request["required"].as_array_mut() {
            required.retain(|it| it != name);
        }
        parameters.push(json!({
            "name": name,
            "in": "path",
            "required": true,
            "description": IN_PATH,
            "schema": {"type": "string", "minLength": 1},
        }));
    }
    // Indexing a missing field has inserted a null.
    remove_nulls(request);
    parameters
}

fn remove_field(object: &mut Value, name: &str) -> Option<Value> {
    object.as_object_mut()?.remove(name)
}

fn remove_nulls(object: &mut Value) {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
}

fn query_parameters(object: &Value, is_wanted: impl Fn(&str) -> bool) -> Vec<Value> {
    let fields = object["properties"].as_object().into_iter().flatten();
    let parameter = |(name, schema): (&String, &Value)| {
        let is_required = object["required"].as_array().is_some_and(|it| it.contains(&json!(name)));
        let mut schema = without_null(schema.clone());
        let text = remove_field(&mut schema, "description").unwrap_or_else(|| "".into());
        json!({
            "name": name,
            "in": "query",
            "required": is_required,
            "description": text,
            "schema": schema,
        })
    };
    fields.filter(|(name, _)| is_wanted(name)).map(parameter).collect()
}

/// Removes null from a schema's types. A query cannot hold null, and leaves the parameter out.
fn without_null(mut schema: Value) -> Value {
    if let Some(choices) = schema["anyOf"].as_array() {
        return choices.iter().find(|it| it["type"] != "null").cloned().unwrap_or_default();
    }
    if let Some(kind) = schema["type"].get(0).cloned() {
        schema["type"] = kind;
    }
    remove_nulls(&mut schema);
    schema
}

fn header_parameters(Endpoint { route, response, .. }: &Endpoint) -> impl Iterator<Item = Value> {
    let is_change = matches!(route.kind, Kind::Write | Kind::Action);
    let headers = [
        (route.kind == Kind::Write, IDEMPOTENCY_KEY, "For a day, a retry gets the first answer."),
        (route.target == Target::Stream, "If-Match", IF_MATCH),
        (route.target == Target::Stream, "If-None-Match", IF_NONE_MATCH),
        (
            route.target == Target::Creation,
            "If-None-Match",
            "With `*`, a name that is taken is 412.",
        ),
        (is_change, ACTOR, "Who is recorded, percent-encoded. A token's own name overrides it."),
        (matches!(response, ResponseShape::Events(_)), LAST_EVENT_ID, "Resumes after this event."),
    ];
    headers.into_iter().filter(|(is_taken, ..)| *is_taken).map(|(_, name, text)| {
        json!({"name": name, "in": "header", "description": text, "schema": {"type": "string"}})
    })
}

fn success(response: ResponseShape, schemas: &mut Schemas) -> Value {
    let mut each = |describe| json!({"x-item-schema": schemas.describe(describe).1});
    let (text, kind, content) = match response {
        ResponseShape::JsonLines(item) => ("One item on each line.", JSON_LINES, each(item)),
        ResponseShape::Events(item) => {
            ("One item in the data of each event.", EVENT_STREAM, each(item))
        }
        ResponseShape::BidiStream => ("One object on each line.", JSON_LINES, json!({})),
        ResponseShape::Archive => ("The archive.", OCTET_STREAM, json!({})),
        ResponseShape::Json(output) => {
            ("Done.", JSON, json!({"schema": schemas.describe(output).1}))
        }
    };
    json!({"description": text, "content": {kind: allow_extra_fields(content)}})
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

/// The named schemas that the operations so far refer to.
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
        (name, self.normalize(&json!(schema)))
    }

    /// Rewrites utoipa's schema to match what serde does. A flattened struct's fields join those of
    /// its parent, and an untagged enum takes the first variant that fits.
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
                let name = part["$ref"].as_str().and_then(|it| it.strip_prefix(SCHEMAS));
                let part =
                    name.and_then(|it| self.0.get(it)).map(|it| self.normalize(it)).unwrap_or(part);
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
