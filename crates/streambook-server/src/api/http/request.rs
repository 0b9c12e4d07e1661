//! From the head of a request to a session and an operation's arguments.

use std::{collections::BTreeMap, sync::Arc};

use axum::{
    extract::{FromRequestParts, RawPathParams},
    http::{HeaderMap, request::Parts},
};
use percent_encoding::percent_decode;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use streambook::TenantName;

use super::{Endpoint, Work, conditions::Conditions};
use crate::{
    Caller, Grant, Problem,
    api::{
        Result, json, names,
        route::{Kind, Route},
        session::{Common, Session, Source},
        threads::Workload,
    },
};

pub(crate) const ACTOR: &str = "Streambook-Actor";
pub(crate) const IDEMPOTENCY_KEY: &str = "Idempotency-Key";
pub(crate) const LAST_EVENT_ID: &str = "Last-Event-ID";

/// A body up to this size is kept while its work runs, so that the work can be tried again.
const KEPT_BODY_BYTES_MAX: usize = 1024 * 1024;

type Pairs = Vec<(String, String)>;

/// An operation's fields, not yet parsed.
pub(crate) struct Arguments {
    pub(super) route: Route,
    pub(super) conditions: Conditions,
    path: Pairs,
    query: Pairs,
    /// Present if the fields that the path lacks come as JSON.
    pub(super) body: Option<Vec<u8>>,
    /// Whether the body was dropped once it was parsed.
    pub(super) is_spent: bool,
}

pub(super) async fn read(
    source: &Arc<Source>,
    Endpoint { route, work, .. }: &Endpoint,
    mut caller: Caller,
    head: &mut Parts,
) -> Result<(Session, Arguments)> {
    let segments = RawPathParams::from_request_parts(head, &()).await;
    let segments = segments.map_err(|_| Problem::invalid("a name in the path is not UTF-8"))?;
    let named = |wanted: &str| {
        let segment = segments.iter().filter(|(field, _)| *field == wanted).last();
        segment.map(|(_, segment)| names::from_segment(segment))
    };
    let tenant = named("tenant").map(TenantName::new).transpose()?.unwrap_or_default();
    route.admit(&caller, &tenant)?;

    let pairs = pairs_of(head.uri.query().unwrap_or_default())?;
    let is_common = |(name, _): &(String, _)| route.kind.parameters().contains(&name.as_str());
    let (common, query): (Pairs, Pairs) = pairs.into_iter().partition(is_common);
    let mut common: Common = from_pairs(&common)?;
    if common.show_secrets {
        caller.require(Grant::Admin, "showing secrets")?;
    }
    read_headers(route, &head.headers, &mut common)?;
    if caller.may_name_actor()
        && let Some(actor) = text_of(&head.headers, ACTOR)?
    {
        caller.actor = actor.parse()?;
    }

    let takes_json = route.has_body() && matches!(work, Work::Answer(_));
    if let Some((name, _)) = query.first().filter(|_| takes_json) {
        return Err(Problem::invalid(json::shown(&format!("unknown query parameter `{name}`"))));
    }
    let path = route.path_fields().filter_map(|it| Some((it.to_owned(), named(it)?.to_owned())));
    let arguments = Arguments {
        route: *route,
        conditions: Conditions::read(route, &head.headers)?,
        path: path.collect(),
        query,
        body: takes_json.then(Vec::new),
        is_spent: false,
    };
    let memory = match route.workload.is_read() {
        true => source.limits.memory.for_read(&caller.scope),
        false => source.limits.memory.for_write(&caller.scope),
    };
    let source = Arc::clone(source);
    Ok((Session { source, caller, tenant, common, memory, pinned_version: None }, arguments))
}

fn read_headers(route: &Route, headers: &HeaderMap, common: &mut Common) -> Result<()> {
    if route.is_read() {
        common.last_event_id = text_of(headers, LAST_EVENT_ID)?.filter(|it| !it.is_empty());
        return Ok(());
    }
    // To ignore it would break the promise that the client relies on.
    if let Some(key) = headers.get(IDEMPOTENCY_KEY) {
        if route.kind != Kind::Write {
            return Err(Problem::invalid(
                "this is not one log entry, so it takes no Idempotency-Key",
            ));
        }
        common.idempotency_key =
            Some(decoded(&unquoted(key.as_bytes()), IDEMPOTENCY_KEY)?.parse()?);
    }
    Ok(())
}

/// The content of a string as RFC 9651 writes it in a header. Any other value is taken as it is.
fn unquoted(value: &[u8]) -> Vec<u8> {
    let [b'"', content @ .., b'"'] = value else { return value.to_vec() };
    let (mut unescaped, mut bytes) = (Vec::new(), content.iter().copied());
    while let Some(byte) = bytes.next() {
        match (byte, (byte == b'\\').then(|| bytes.next()).flatten()) {
            (_, Some(escaped @ (b'"' | b'\\'))) => unescaped.push(escaped),
            (b'"' | b'\\', _) => return value.to_vec(),
            _ => unescaped.push(byte),
        }
    }
    unescaped
}

fn text_of(headers: &HeaderMap, name: &str) -> Result<Option<String>> {
    headers.get(name).map(|value| decoded(value.as_bytes(), name)).transpose()
}

fn decoded(value: &[u8], name: &str) -> Result<String> {
    let text = percent_decode(value).decode_utf8();
    text.map(Into::into).map_err(|_| Problem::invalid(format!("{name} is not UTF-8")))
}

fn pairs_of(query: &str) -> Result<Pairs> {
    // The parser would put a replacement character in, and so ask about another name.
    let decoded = percent_decode(query.as_bytes()).decode_utf8();
    let pairs = decoded.ok().and_then(|_| serde_urlencoded::from_str(query).ok());
    pairs.ok_or_else(|| Problem::invalid("the query is not UTF-8"))
}

fn from_pairs<T: DeserializeOwned>(pairs: &[(String, String)]) -> Result<T> {
    let text = serde_urlencoded::to_string(pairs).unwrap_or_default();
    let reader = serde_urlencoded::Deserializer::new(form_urlencoded::parse(text.as_bytes()));
    serde_path_to_error::deserialize(reader).map_err(|error| {
        let cause = error.to_string().replace(" field `", " parameter `");
        Problem::invalid(json::shown(&format!("in the query: {cause}")))
    })
}

impl Arguments {
    pub(super) fn parse<T: DeserializeOwned>(&mut self) -> Result<T> {
        let Some(body) = &self.body else {
            return from_pairs(&[&self.path[..], &self.query].concat());
        };
        let text = self.with_path_fields(body)?;
        if body.len() > KEPT_BODY_BYTES_MAX {
            (self.body, self.is_spent) = (Some(Vec::new()), true);
        }
        Ok(json::parse(json::BODY, &text)?)
    }

    pub(super) fn workload(&self) -> Workload {
        // Of all parameters, only this one turns a quick read into a pass over every row.
        let has_digests =
            self.query.iter().any(|(name, value)| name == "digests" && value == "true");
        if has_digests { Workload::Maintenance } else { self.route.workload }
    }

    pub(super) fn path_field(&self, name: &str) -> Option<&str> {
        self.path.iter().find(|(field, _)| field == name).map(|(_, value)| value.as_str())
    }

    /// The body's object, with the path's fields put in front.
    fn with_path_fields(&self, body: &[u8]) -> Result<String> {
        let text = str::from_utf8(body).map_err(|_| Problem::invalid("the body is not UTF-8"))?;
        let text = text.trim_start_matches('\u{feff}').trim_ascii();
        let text = if text.is_empty() { "{}" } else { text };
        let Some(rest) = text.strip_prefix('{') else {
            return Err(Problem::invalid("the body must be one JSON object"));
        };
        // So that a syntax error has its place in the text as it was sent.
        let fields: BTreeMap<String, &RawValue> = json::parse(json::BODY, text)?;
        let mut object = "{".to_owned();
        for (name, value) in &self.path {
            if fields.contains_key(name) {
                return Err(Problem::invalid(format!("`{name}` is in the path, not in the body")));
            }
            object += &format!("\"{name}\":{},", json::plain(value));
        }
        if fields.is_empty() {
            object.truncate(object.trim_end_matches(',').len());
        }
        Ok(object + rest)
    }
}
