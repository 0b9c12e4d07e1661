//! From an operation to a request, and from a response to its answer.

use std::collections::BTreeMap;

use axum::{
    body::Body,
    http::{Request, header},
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json, value::RawValue};

use super::Client;
use crate::{
    Code, Problem,
    api::{
        Result,
        http::{ACTOR, IDEMPOTENCY_KEY, JSON},
        json, names,
        route::{Kind, Route, Routed},
    },
};

/// With `may_send_json`, the fields of a route that has a body go there.
pub(super) fn of<R: Routed>(
    client: &Client,
    fields: &R,
    may_send_json: bool,
) -> Result<Request<Body>> {
    let fields = serde_json::to_string(fields).map_err(|it| Problem::invalid(it.to_string()))?;
    build(client, &R::ROUTE, &fields, may_send_json && R::ROUTE.has_body())
}

fn build(client: &Client, route: &Route, fields: &str, sends_json: bool) -> Result<Request<Body>> {
    let mut fields: BTreeMap<String, &RawValue> = json::parse(json::BODY, fields)?;
    let mut path = route.path().replace("{tenant}", &names::to_segment(client.tenant.as_str()));
    for field in route.path_fields() {
        let name: String = json::parse(field, fields.remove(field).map_or("null", RawValue::get))?;
        path = path.replace(&format!("{{{field}}}"), &names::to_segment(&name));
    }

    let mut query = form_urlencoded::Serializer::new(String::new());
    let mut add = |name: &str, value: &Value| match value {
        Value::Null => {}
        Value::String(text) => drop(query.append_pair(name, text)),
        other => drop(query.append_pair(name, &other.to_string())),
    };
    let common = json!(client.common);
    let given = route.kind.parameters().iter().filter(|name| common[name] != false);
    given.for_each(|name| add(name, &common[name]));
    for (name, value) in fields.iter().filter(|_| !sends_json) {
        add(name, &json::parse(name, value.get())?);
    }

    let verb: &str = route.verb.into();
    let mut request = Request::builder()
        .method(verb.to_ascii_uppercase().as_str())
        .uri(format!("{path}?{}", query.finish()).trim_end_matches('?'))
        .header(ACTOR, names::encode(client.actor.as_str()));
    if let Some(key) = client.common.idempotency_key.as_ref().filter(|_| route.kind == Kind::Write)
    {
        request = request.header(IDEMPOTENCY_KEY, names::encode(key.as_str()));
    }
    if let Some(version) = client.common.expected_version.filter(|_| route.kind == Kind::Write) {
        request = request.header(header::IF_MATCH, format!("\"{version}\""));
    }
    let request = match sends_json {
        true => request.header(header::CONTENT_TYPE, JSON).body(json::plain(&fields).into()),
        false => request.body(Body::empty()),
    };
    request.map_err(|cause| Problem::invalid(format!("the request cannot be sent: {cause}")))
}

pub(super) fn parse<T: DeserializeOwned>(answer: &[u8]) -> Result<T> {
    serde_json::from_slice(answer).map_err(|cause| {
        let place = format!("line {} column {}", cause.line(), cause.column());
        let detail = format!("the answer is not understood at {place}; is this a Streambook server of the same version?");
        Problem::new(Code::Internal, detail)
    })
}
