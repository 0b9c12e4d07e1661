//! `If-Match` and `If-None-Match`, by RFC 9110. A stream's entity tag is its metadata version.

use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};
use percent_encoding::percent_decode_str;
use streambook::{Error, ErrorCode, MetadataVersion, StreamIdentifier, internal::check_limit};
use streambook_operations::{
    problem::{Problem, Result, invalid_argument},
    route::{Method, Route, Target},
    session::Session,
};

const TAGS_MAX: usize = 100;
/// How often a write is tried again because the stream changed after its conditions were checked.
const ATTEMPTS_MAX: usize = 16;
/// No stream is ever at this version.
const NO_VERSION: MetadataVersion = MetadataVersion::new(0);

/// The conditions of one request.
#[derive(Debug, Default)]
pub(super) struct Conditions {
    if_match: Option<Tags>,
    if_none_match: Option<Tags>,
}

#[derive(Debug, PartialEq, Eq)]
enum Tags {
    /// `*`
    Any,
    /// The versions, in ascending order. A tag that can match no version is left out.
    Versions(Vec<MetadataVersion>),
}

impl Conditions {
    /// Refuses a write whose conditions cannot be enforced, since its client relies on them.
    pub(super) fn parse(route: &Route, headers: &HeaderMap) -> Result<Self> {
        let target = route.target;
        if target == Target::Other && route.is_read() {
            return Ok(Self::default());
        }
        // A read changes nothing, so it can ignore a condition that it does not understand.
        let parse = |name| match Tags::parse(headers, &name) {
            Err(_) if route.is_read() => Ok(None),
            tags => tags,
        };
        let if_match = parse(header::IF_MATCH)?;
        let if_none_match = parse(header::IF_NONE_MATCH)?;
        if target != Target::Stream && if_match.is_some() {
            return Err(invalid_argument("only a change to a stream's record takes If-Match"));
        }
        if target == Target::Other && if_none_match == Some(Tags::Any) {
            return Err(cannot_require_absence());
        }
        Ok(Self { if_match, if_none_match })
    }

    /// Returns whether a read of a record at `version` is answered with 304.
    pub(super) fn is_not_modified(&self, version: MetadataVersion) -> Result<bool> {
        if self.if_match.as_ref().is_some_and(|tags| !tags.contains(version)) {
            return Err(precondition_failed());
        }
        Ok(self.if_none_match.as_ref().is_some_and(|tags| tags.contains(version)))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.if_match.is_none() && self.if_none_match.is_none()
    }

    /// Runs a write under these conditions. Each attempt expects one version, which the catalog
    /// checks atomically with the write.
    pub(super) fn write<T>(
        &self,
        route: &Route,
        path: &[(String, String)],
        session: &Session,
        mut attempt: impl FnMut(&Session) -> Result<T>,
    ) -> Result<T> {
        let field = |name| path.iter().find(|(field, _)| field == name).map(|(_, it)| it.as_str());
        let requires_absence = self.if_none_match == Some(Tags::Any);
        match route.target {
            Target::Stream => {}
            Target::Creation if requires_absence => {
                return attempt(session).map_err(|problem| match problem.code {
                    code if code == ErrorCode::AlreadyExists => {
                        problem.with_status(StatusCode::PRECONDITION_FAILED)
                    }
                    _ => problem,
                });
            }
            Target::Policy if requires_absence => {
                let is_set = has_policy(session, field("namespace"))?;
                return Err(if is_set { precondition_failed() } else { cannot_require_absence() });
            }
            _ => return attempt(session),
        }
        match (&self.if_match, &self.if_none_match) {
            // Every change but a DELETE requires the stream to exist anyway.
            (Some(Tags::Any), None) if route.method != Method::Delete => attempt(session),
            (Some(Tags::Versions(versions)), _) => self.write_at_any(versions, session, attempt),
            _ => {
                let namespace = field("namespace").unwrap_or_default();
                let id = StreamIdentifier::new(namespace, field("name").unwrap_or_default());
                self.write_at_current(&id, session, attempt)
            }
        }
    }

    /// Versions only rise, so trying them in ascending order cannot miss a moving stream. A retry
    /// with an idempotency key finds its first answer under one of them.
    fn write_at_any<T>(
        &self,
        versions: &[MetadataVersion],
        session: &Session,
        mut attempt: impl FnMut(&Session) -> Result<T>,
    ) -> Result<T> {
        let mut refusal = None;
        for &version in versions.iter().filter(|&&version| self.allows(version)) {
            match attempt(&session.with_expected_version(version)) {
                Err(it) if is_conflict(&it) || it.code == ErrorCode::IdempotencyConflict => {
                    refusal = Some(it);
                }
                outcome => return outcome,
            }
        }
        match refusal {
            Some(refusal) => Err(refusal),
            None => refuse(session, attempt),
        }
    }

    /// Checks the conditions against the stream's current version, and then writes at that version.
    fn write_at_current<T>(
        &self,
        id: &StreamIdentifier,
        session: &Session,
        mut attempt: impl FnMut(&Session) -> Result<T>,
    ) -> Result<T> {
        for _ in 0..ATTEMPTS_MAX {
            let version = match session.catalog()?.load_stream(id) {
                Ok(stream) => Some(stream.metadata_version).filter(|&it| self.allows(it)),
                // A member that is behind cannot tell whether the conditions hold.
                Err(error @ Error::Lagging { .. }) => return Err(error.into()),
                Err(error) if error.code().is_refusal() => None,
                Err(fault) => return Err(fault.into()),
            };
            let Some(version) = version else { return refuse(session, attempt) };
            match attempt(&session.with_pinned_version(version)) {
                Err(problem) if is_conflict(&problem) => {}
                outcome => return outcome,
            }
        }
        let detail = "the stream kept changing while the request's conditions were checked";
        Err(Problem::new(ErrorCode::VersionConflict, detail))
    }

    fn allows(&self, version: MetadataVersion) -> bool {
        matches!(self.is_not_modified(version), Ok(false))
    }
}

/// Refuses a write whose conditions do not hold.
///
/// The write is still submitted, expecting an impossible version. That is because its own refusal,
/// such as 404, and the recorded answer to a retry both take precedence over 412.
fn refuse<T>(session: &Session, attempt: impl FnOnce(&Session) -> Result<T>) -> Result<T> {
    attempt(&session.with_pinned_version(NO_VERSION))
        .map_err(|it| if is_conflict(&it) { precondition_failed() } else { it })
}

fn is_conflict(problem: &Problem) -> bool {
    problem.code == ErrorCode::VersionConflict
}

fn has_policy(session: &Session, namespace: Option<&str>) -> Result<bool> {
    let catalog = session.catalog()?;
    Ok(match namespace {
        Some(name) => catalog.load_namespace_metadata(name)?.materialization.is_some(),
        None => catalog.cluster_default_materialization()?.is_some(),
    })
}

fn precondition_failed() -> Problem {
    Problem::new(ErrorCode::VersionConflict, "If-Match or If-None-Match does not hold")
}

fn cannot_require_absence() -> Problem {
    invalid_argument("only a create or a change to a stream's record can keep `If-None-Match: *`")
}

impl Tags {
    /// Several lines of one header are one list.
    fn parse(headers: &HeaderMap, name: &HeaderName) -> Result<Option<Self>> {
        let lines: Vec<_> = headers.get_all(name).iter().map(HeaderValue::as_bytes).collect();
        if lines.is_empty() {
            return Ok(None);
        }
        let joined = lines.join(&b',');
        let text = String::from_utf8_lossy(&joined);
        // A bare or percent-encoded version is not an entity tag, but clients rely on it as one.
        if let Ok(version) = percent_decode_str(&text).decode_utf8_lossy().trim_matches('"').parse()
        {
            return Ok(Some(Self::Versions(vec![version])));
        }
        if text == "*" {
            return Ok(Some(Self::Any));
        }
        let malformed =
            || invalid_argument(format!("{name} takes * or tags, such as \"3\", \"4\""));
        let mut versions = Vec::new();
        let mut rest = text.trim_start_matches([',', ' ', '\t']);
        while !rest.is_empty() {
            let is_weak = rest.starts_with("W/");
            let quoted = rest.strip_prefix("W/").unwrap_or(rest);
            let tag = quoted.strip_prefix('"').and_then(|it| it.split_once('"'));
            let (tag, after) = tag.ok_or_else(malformed)?;
            // `If-Match` compares strongly, so a weak tag matches nothing there.
            if (!is_weak || name == header::IF_NONE_MATCH)
                && let Ok(version) = tag.parse::<MetadataVersion>()
                && version.to_string() == tag
            {
                versions.push(version);
            }
            if !after.is_empty() && !after.trim_start().starts_with(',') {
                return Err(malformed());
            }
            rest = after.trim_start_matches([',', ' ', '\t']);
        }
        check_limit("entity tags", versions.len(), TAGS_MAX)?;
        versions.sort();
        Ok(Some(Self::Versions(versions)))
    }

    fn contains(&self, version: MetadataVersion) -> bool {
        match self {
            Self::Any => true,
            Self::Versions(versions) => versions.contains(&version),
        }
    }
}
