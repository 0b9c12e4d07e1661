//! From the head of a request to a session and an operation's arguments.

use std::{collections::BTreeMap, sync::Arc};

use axum::{
    extract::{FromRequestParts, RawPathParams},
    http::{HeaderMap, header, request::Parts},
};
use percent_encoding::percent_decode;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use streambook::{MetadataVersion, TenantName};

use super::{Endpoint, Work};
use crate::{
    Caller, Grant, Problem,
    api::{
        Result, json, names,
        route::{Kind, Route},
        session::{Common, Session, Source},
    },
};

pub(crate) const ACTOR: &str = "Streambook-Actor";
pub(crate) const IDEMPOTENCY_KEY: &str = "Idempotency-Key";
pub(crate) const LAST_EVENT_ID: &str = "Last-Event-ID";

type Pairs = Vec<(String, String)>;

/// An operation's fields, not yet parsed.
pub(crate) struct Arguments {
    path: Pairs,
    query: Pairs,
    /// Present if the fields that the path lacks come as JSON.
    pub(super) body: Option<Vec<u8>>,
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
    let arguments = Arguments { path: path.collect(), query, body: takes_json.then(Vec::new) };
    Ok((Session { source: Arc::clone(source), caller, tenant, common }, arguments))
}

fn read_headers(route: &Route, headers: &HeaderMap, common: &mut Common) -> Result<()> {
    if matches!(route.kind, Kind::Read | Kind::List) {
        common.last_event_id = text_of(headers, LAST_EVENT_ID)?.filter(|it| !it.is_empty());
        return Ok(());
    }
    // To ignore either would break the promise that the client relies on.
    if let Some(key) = text_of(headers, IDEMPOTENCY_KEY)? {
        if route.kind != Kind::Write {
            return Err(Problem::invalid(
                "this is not one log entry, so it takes no Idempotency-Key",
            ));
        }
        common.idempotency_key = Some(key.parse()?);
    }
    if let Some(tag) = text_of(headers, header::IF_MATCH.as_str())? {
        if !route.is_conditional() {
            return Err(Problem::invalid("only a change to a stream's record takes If-Match"));
        }
        let version: Result<MetadataVersion, _> = tag.trim_matches('"').parse();
        let malformed = |_| Problem::invalid("If-Match takes one metadata version, such as \"3\"");
        common.expected_version = Some(version.map_err(malformed)?);
    }
    Ok(())
}

fn text_of(headers: &HeaderMap, name: &str) -> Result<Option<String>> {
    let text = headers.get(name).map(|value| percent_decode(value.as_bytes()).decode_utf8());
    let text = text.transpose().map_err(|_| Problem::invalid(format!("{name} is not UTF-8")))?;
    Ok(text.map(Into::into))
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
    pub(super) fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        match &self.body {
            None => from_pairs(&[&self.path[..], &self.query].concat()),
            Some(body) => Ok(json::parse(json::BODY, &self.with_path_fields(body)?)?),
        }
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
