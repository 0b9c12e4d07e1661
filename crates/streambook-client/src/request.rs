//! Turns an operation into an HTTP request.

use std::{collections::BTreeMap, fmt::Display, io};

use bytes::Bytes;
use http::header;
use http_body_util::{BodyExt, Full, combinators::UnsyncBoxBody};
use serde_json::{Value, json, value::RawValue};
use streambook::{Actor, TenantName};
use streambook_operations::{
    json,
    operation::Routed,
    problem::{Problem, Result, invalid_argument},
    route::{Kind, Route},
    session::CommonParameters,
    wire,
};

pub(crate) type RequestBody = UnsyncBoxBody<Bytes, io::Error>;

/// A request whose URI is only a path and a query.
pub(crate) type Request = http::Request<RequestBody>;

type Fields<'a> = BTreeMap<String, &'a RawValue>;

/// The parts of a request that do not come from its operation.
pub(crate) struct RequestBuilder<'a> {
    pub(crate) tenant: &'a TenantName,
    pub(crate) actor: &'a Actor,
    pub(crate) common: &'a CommonParameters,
}

impl RequestBuilder<'_> {
    /// Builds a request with one answer. Its fields go in the body, if the method allows one.
    pub(crate) fn for_operation<R: Routed>(&self, operation: &R) -> Result<Request> {
        self.build(operation, R::ROUTE.has_body())
    }

    /// Builds a streaming request. Its fields go in the query, which leaves the body for lines.
    pub(crate) fn for_stream<R: Routed>(&self, operation: &R) -> Result<Request> {
        self.build(operation, false)
    }

    fn build<R: Routed>(&self, operation: &R, has_json_body: bool) -> Result<Request> {
        let route = &R::ROUTE;
        let text =
            serde_json::to_string(operation).map_err(|it| invalid_argument(it.to_string()))?;
        let mut fields: Fields<'_> = json::parse(json::BODY, &text)?;
        let path = self.take_path(route, &mut fields)?;
        let query = self.query(route, if has_json_body { None } else { Some(&fields) })?;

        let method: &str = route.method.into();
        let mut request = http::Request::builder()
            .method(method.to_ascii_uppercase().as_str())
            .uri(if query.is_empty() { path } else { format!("{path}?{query}") })
            .header(wire::ACTOR, wire::percent_encode(self.actor.as_str()));
        if route.kind == Kind::Write {
            if let Some(key) = &self.common.idempotency_key {
                request = request.header(wire::IDEMPOTENCY_KEY, wire::percent_encode(key.as_str()));
            }
            if let Some(version) = self.common.expected_version {
                request = request.header(header::IF_MATCH, format!("\"{version}\""));
            }
        }
        if let Some(id) = &self.common.last_event_id {
            request = request.header(wire::LAST_EVENT_ID, wire::percent_encode(id));
        }
        let mut body = RequestBody::default();
        if has_json_body {
            request = request.header(header::CONTENT_TYPE, wire::JSON);
            body = Full::from(json::plain(&fields)).map_err(io::Error::other).boxed_unsync();
        }
        request.body(body).map_err(unsendable)
    }

    /// Returns the route's path, and removes from `fields` those that the path holds.
    fn take_path(&self, route: &Route, fields: &mut Fields<'_>) -> Result<String> {
        let tenant = wire::name_to_segment(self.tenant.as_str());
        let mut path = route.path().replace("{tenant}", &tenant);
        for field in route.path_fields() {
            let text = fields.remove(field).map_or("null", RawValue::get);
            // A field is a JSON string, or a number such as the id of a silence.
            let name = match text.parse::<u64>() {
                Ok(number) => number.to_string(),
                Err(_) => json::parse(field, text)?,
            };
            path = path.replace(&format!("{{{field}}}"), &wire::name_to_segment(&name));
        }
        Ok(path)
    }

    /// Returns the common parameters that the route takes, followed by any `fields`.
    fn query(&self, route: &Route, fields: Option<&Fields<'_>>) -> Result<String> {
        let mut query = form_urlencoded::Serializer::new(String::new());
        let mut append = |name: &str, value: &Value| match value {
            Value::Null => {}
            Value::String(text) => _ = query.append_pair(name, text),
            other => _ = query.append_pair(name, &other.to_string()),
        };
        let common = json!(self.common);
        for name in route.kind.parameters() {
            // Every common flag is false by default.
            if common[name] != false {
                append(name, &common[name]);
            }
        }
        for (name, value) in fields.into_iter().flatten() {
            append(name, &json::parse(name, value.get())?);
        }
        Ok(query.finish())
    }
}

pub(crate) fn unsendable(cause: impl Display) -> Problem {
    invalid_argument(format!("the request cannot be sent: {cause}"))
}
