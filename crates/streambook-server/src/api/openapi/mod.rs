//! The OpenAPI document, made from the types of the operations.

mod components;
mod description;
mod unions;

use std::sync::LazyLock;

use serde_json::{Value, json};
use streambook_operations::{
    operation::describe,
    problem::{PROBLEM_JSON, Problem},
    route::{Audience, Kind, Route, Target},
    session::CommonParameters,
    wire::{
        ACTOR, EVENT_STREAM, ErrorTrailer, IDEMPOTENCY_KEY, JSON, JSON_LINES, LAST_EVENT_ID,
        OCTET_STREAM,
    },
};

use self::components::Components;
use super::{
    endpoint::{Endpoint, ResponseShape},
    endpoints,
};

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
    let mut components = Components::new();
    let mut paths = json!({});
    let mut tags = Vec::new();
    for tag in endpoints::by_tag() {
        tags.push(json!({"name": tag.name, "description": tag.description}));
        for endpoint in tag.endpoints.iter().filter(|it| it.route.audience != Audience::Local) {
            let method: &str = endpoint.route.method.into();
            paths[endpoint.route.path()][method] = operation(endpoint, tag.name, &mut components);
        }
    }
    let problem = components.output(describe::<Problem>);
    json!({
        "openapi": "3.1.0",
        "info": {"title": "Streambook", "version": env!("CARGO_PKG_VERSION")},
        "tags": tags,
        "paths": paths,
        "security": [{"token": []}, {}],
        "components": {
            "schemas": components.finish(&paths),
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            "responses": {"Problem": {
                "description": "A refusal (4xx), which wrote nothing, or a fault (5xx).",
                "content": {PROBLEM_JSON: {"schema": problem}},
            }},
        },
    })
}

fn operation(endpoint: &Endpoint, tag: &str, components: &mut Components) -> Value {
    let route = &endpoint.route;
    let (name, mut request) = components.arguments(endpoint.request);
    let text = request["description"].take();
    let text = text.as_str().unwrap_or_default();
    let (summary, description) = text.split_once("\n\n").unwrap_or((text, ""));
    let mut parameters = path_parameters(route, &mut request);
    let problem = json!({"$ref": "#/components/responses/Problem"});
    let mut operation = json!({
        "operationId": name,
        "tags": [tag],
        "summary": summary.replace('\n', " "),
        "description": description,
        "x-grant": route.grant,
        "x-audience": <&str>::from(route.audience),
        "responses": {"200": success(endpoint.response, components), "4XX": problem, "5XX": problem},
    });
    if route.is_read() && route.target == Target::Stream {
        operation["responses"]["304"] =
            json!({"description": "`If-None-Match` names its version."});
    }
    if endpoint.has_json_body() {
        remove_field(&mut request, "description");
        let is_required = request["required"].as_array().is_some_and(|it| !it.is_empty());
        let body = components.body(&name, request);
        operation["requestBody"] =
            json!({"required": is_required, "content": {JSON: {"schema": body}}});
    } else {
        parameters.extend(query_parameters(&request, |_| true));
    }
    if let ResponseShape::BidiStream { input, .. } = endpoint.response {
        let lines = json!({"schema": bytes(), "x-item-schema": components.input_line(input)});
        operation["requestBody"] = json!({"content": {JSON_LINES: lines, "text/plain": lines}});
    }
    let (_, common) = components.arguments(describe::<CommonParameters>);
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

fn success(response: ResponseShape, components: &mut Components) -> Value {
    // OpenAPI 3.1 has no `itemSchema` yet, so `schema` describes the whole body.
    let mut each = |whole: Value, item| {
        let choices = [components.output(item), components.output(describe::<ErrorTrailer>)];
        json!({"schema": whole, "x-item-schema": {"anyOf": choices}})
    };
    let (text, kind, content) = match response {
        ResponseShape::JsonLines(item) | ResponseShape::BidiStream { output: item, .. } => {
            ("One item on each line.", JSON_LINES, each(bytes(), item))
        }
        ResponseShape::Events(item) => {
            // Tools disagree on whether this describes the body or one event, so it has no type.
            let content = each(json!({"description": "The text of the events."}), item);
            ("One item in the data of each event.", EVENT_STREAM, content)
        }
        ResponseShape::Archive => ("The archive.", OCTET_STREAM, json!({"schema": bytes()})),
        ResponseShape::Json(output) => {
            ("Done.", JSON, json!({"schema": components.output(output)}))
        }
    };
    json!({"description": text, "content": {kind: content}})
}

fn bytes() -> Value {
    json!({"type": "string", "format": "binary"})
}
