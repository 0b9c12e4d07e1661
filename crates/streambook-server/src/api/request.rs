//! Turns the head of a request into a session and an operation's arguments.

use std::{collections::BTreeMap, sync::Arc};

use axum::{
    extract::{FromRequestParts, RawPathParams},
    http::{HeaderMap, request::Parts},
};
use percent_encoding::percent_decode;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use streambook::TenantName;
use streambook_operations::{
    backend::Backend,
    caller::{Caller, CallerInternals, Grant},
    json,
    memory::Account,
    problem::{Result, invalid_argument},
    route::{Kind, Route},
    session::{CommonParameters, Session},
    threads::Workload,
    wire::{ACTOR, IDEMPOTENCY_KEY, LAST_EVENT_ID, name_from_segment},
};
use streambook_text::decode_utf8;

use super::conditions::Conditions;

/// A body up to this size is kept while its work runs, so that the work can be retried.
const KEPT_BODY_BYTES_MAX: usize = 1024 * 1024;

/// The fields of most paths fit in this, so that their text is not copied as it grows.
const PATH_BYTES_TYPICAL: usize = 128;

/// Names with their values.
type Pairs = Vec<(String, String)>;

/// The fields of an operation, not yet parsed.
pub(super) struct Arguments {
    workload: Workload,
    pub(super) conditions: Conditions,
    pub(super) path: Pairs,
    query: Pairs,
    /// This is present if the fields that are not in the path come as JSON.
    pub(super) body: Option<Vec<u8>>,
    /// Whether the body was dropped once it was parsed, so that the work cannot be retried.
    pub(super) is_body_dropped: bool,
}

/// Authorizes the caller, and then reads the path, the query and the headers.
pub(super) async fn parse_head(
    backend: &Arc<Backend>,
    route: &Route,
    has_json_body: bool,
    mut caller: Caller,
    head: &mut Parts,
) -> Result<(Session, Arguments)> {
    let segments = RawPathParams::from_request_parts(head, &()).await;
    let segments = segments.map_err(|_| invalid_argument("a name in the path is not UTF-8"))?;
    let path_value = |wanted: &str| {
        // An embedder's prefix may have a parameter of the same name, and that one comes first.
        let segment = segments.iter().filter(|(field, _)| *field == wanted).last();
        segment.map(|(_, segment)| name_from_segment(segment))
    };
    let tenant = path_value("tenant").map(TenantName::new).transpose()?.unwrap_or_default();
    route.authorize(&caller, &tenant)?;

    let pairs = parse_query(head.uri.query().unwrap_or_default())?;
    let is_common = |(name, _): &(String, _)| route.kind.parameters().contains(&name.as_str());
    let (common, query): (Pairs, Pairs) = pairs.into_iter().partition(is_common);
    let mut common =
        if common.is_empty() { CommonParameters::default() } else { from_pairs(&common)? };
    if common.show_secrets {
        caller.require(Grant::Admin, "showing secrets")?;
    }
    read_common_headers(route, &head.headers, &mut common)?;
    if caller.may_name_actor()
        && let Some(actor) = header_text(&head.headers, ACTOR)?
    {
        caller.actor = actor.parse()?;
    }
    if has_json_body && let Some((name, _)) = query.first() {
        let detail = format!("unknown query parameter `{name}`");
        return Err(invalid_argument(json::safe_excerpt(&detail)));
    }

    let mut path = Pairs::new();
    for field in route.path_fields() {
        if let Some(value) = path_value(field) {
            path.push((field.to_owned(), value.to_owned()));
        }
    }
    let arguments = Arguments {
        workload: route.workload,
        conditions: Conditions::parse(route, &head.headers)?,
        path,
        query,
        body: has_json_body.then(Vec::new),
        is_body_dropped: false,
    };
    let budget = &backend.limits.memory;
    let memory = if route.workload.is_read() {
        Account::for_read(budget, &caller.scope)
    } else {
        Account::for_write(budget, &caller.scope)
    };
    Ok((Session::new(Arc::clone(backend), caller, tenant, common, memory), arguments))
}

fn read_common_headers(
    route: &Route,
    headers: &HeaderMap,
    common: &mut CommonParameters,
) -> Result<()> {
    if route.is_read() {
        common.last_event_id = header_text(headers, LAST_EVENT_ID)?.filter(|it| !it.is_empty());
        return Ok(());
    }
    let Some(key) = headers.get(IDEMPOTENCY_KEY) else { return Ok(()) };
    if route.kind != Kind::Write {
        // The key cannot be ignored, because the client relies on it to make a retry safe.
        return Err(invalid_argument("this is not one log entry, so it takes no Idempotency-Key"));
    }
    let key = unquote(key.as_bytes()).unwrap_or_else(|| key.as_bytes().to_vec());
    common.idempotency_key = Some(percent_decode_header(&key, IDEMPOTENCY_KEY)?.parse()?);
    Ok(())
}

/// Returns the content of a header's value, if that is a string as RFC 9651 writes it.
fn unquote(value: &[u8]) -> Option<Vec<u8>> {
    let mut bytes = value.strip_prefix(b"\"")?.strip_suffix(b"\"")?.iter();
    let mut content = Vec::new();
    while let Some(&byte) = bytes.next() {
        match byte {
            b'\\' => match bytes.next() {
                Some(&escaped @ (b'"' | b'\\')) => content.push(escaped),
                _ => return None,
            },
            b'"' => return None,
            _ => content.push(byte),
        }
    }
    Some(content)
}

fn header_text(headers: &HeaderMap, name: &str) -> Result<Option<String>> {
    headers.get(name).map(|value| percent_decode_header(value.as_bytes(), name)).transpose()
}

fn percent_decode_header(value: &[u8], name: &str) -> Result<String> {
    let text = percent_decode(value).decode_utf8();
    text.map(Into::into).map_err(|_| invalid_argument(format!("{name} is not UTF-8")))
}

fn parse_query(query: &str) -> Result<Pairs> {
    let not_utf8 = || invalid_argument("the query is not UTF-8");
    // The parser would replace a bad byte, and the request would then be about another name.
    percent_decode(query.as_bytes()).decode_utf8().map_err(|_| not_utf8())?;
    serde_urlencoded::from_str(query).map_err(|_| not_utf8())
}

fn from_pairs<'a, T: DeserializeOwned>(
    pairs: impl IntoIterator<Item = &'a (String, String)>,
) -> Result<T> {
    let text = form_urlencoded::Serializer::new(String::with_capacity(PATH_BYTES_TYPICAL))
        .extend_pairs(pairs)
        .finish();
    let reader = serde_urlencoded::Deserializer::new(form_urlencoded::parse(text.as_bytes()));
    serde_path_to_error::deserialize(reader).map_err(|error| {
        let cause = error.to_string().replace(" field `", " parameter `");
        invalid_argument(json::safe_excerpt(&format!("in the query: {cause}")))
    })
}

impl Arguments {
    pub(super) fn parse<T: DeserializeOwned>(&mut self) -> Result<T> {
        let Some(body) = &self.body else {
            return from_pairs(self.path.iter().chain(&self.query));
        };
        let text = self.with_path_fields(body)?;
        if body.len() > KEPT_BODY_BYTES_MAX {
            self.body = Some(Vec::new());
            self.is_body_dropped = true;
        }
        Ok(json::parse(json::BODY, &text)?)
    }

    pub(super) fn workload(&self) -> Workload {
        // Of all parameters, only this one turns a quick read into a pass over every row.
        let has_digests =
            self.query.iter().any(|(name, value)| name == "digests" && value == "true");
        if has_digests { Workload::Maintenance } else { self.workload }
    }

    /// Returns the body's JSON object, with the path's fields put in front.
    fn with_path_fields(&self, body: &[u8]) -> Result<String> {
        let text = decode_utf8(body).ok_or_else(|| invalid_argument("the body is not UTF-8"))?;
        let text = text.trim_ascii();
        let text = if text.is_empty() { "{}" } else { text };
        let Some(rest) = text.strip_prefix('{') else {
            return Err(invalid_argument("the body must be one JSON object"));
        };
        // The text is first parsed as it was sent, so that a syntax error has the right position.
        let fields: BTreeMap<String, &RawValue> = json::parse(json::BODY, text)?;
        let mut object = String::with_capacity(text.len() + PATH_BYTES_TYPICAL);
        object.push('{');
        for (name, value) in &self.path {
            if fields.contains_key(name) {
                return Err(invalid_argument(format!("`{name}` is in the path, not in the body")));
            }
            object.extend(["\"", name, "\":", &json::plain(value), ","]);
        }
        if fields.is_empty() {
            object.truncate(object.trim_end_matches(',').len());
        }
        Ok(object + rest)
    }
}
