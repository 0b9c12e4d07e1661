//! `If-Match` and `If-None-Match`, by RFC 9110. A stream's entity tag is its metadata version.

use axum::http::{HeaderMap, HeaderName, StatusCode, header};
use percent_encoding::percent_decode_str;
use streambook::{ErrorCode, MetadataVersion, StreamIdentifier, internal::check_limit};

use super::request::Arguments;
use crate::{
    Problem,
    api::{
        Result,
        route::{Route, Target, Verb},
        session::Session,
    },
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
    /// In ascending order. Tags that can match no version are left out.
    Versions(Vec<MetadataVersion>),
}

impl Conditions {
    /// Refuses a write whose conditions cannot be kept, since its client relies on them.
    pub(super) fn read(route: &Route, headers: &HeaderMap) -> Result<Self> {
        let target = route.target;
        if target == Target::Other && route.is_read() {
            return Ok(Self::default());
        }
        // A read changes nothing, so it can ignore a condition that it does not understand.
        let read = |name| match Tags::read(headers, &name) {
            Err(_) if route.is_read() => Ok(None),
            tags => tags,
        };
        let (if_match, if_none_match) = (read(header::IF_MATCH)?, read(header::IF_NONE_MATCH)?);
        if target != Target::Stream && if_match.is_some() {
            return Err(Problem::invalid("only a change to a stream's record takes If-Match"));
        }
        if target == Target::Other && if_none_match == Some(Tags::Any) {
            return Err(cannot_require_absence());
        }
        Ok(Self { if_match, if_none_match })
    }

    /// Whether a read of a record at `version` is answered with 304.
    pub(super) fn is_not_modified(&self, version: MetadataVersion) -> Result<bool> {
        if self.if_match.as_ref().is_some_and(|tags| !tags.has(version)) {
            return Err(unmet());
        }
        Ok(self.if_none_match.as_ref().is_some_and(|tags| tags.has(version)))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.if_match.is_none() && self.if_none_match.is_none()
    }

    /// Runs a write under these conditions. Each attempt expects one version, which the catalog
    /// checks atomically with the write.
    pub(super) fn write<T>(
        &self,
        arguments: &Arguments,
        session: &Session,
        mut attempt: impl FnMut(&Session) -> Result<T>,
    ) -> Result<T> {
        let requires_absence = self.if_none_match == Some(Tags::Any);
        match arguments.route.target {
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
                let is_set = has_policy(session, arguments.path_field("namespace"))?;
                return Err(if is_set { unmet() } else { cannot_require_absence() });
            }
            _ => return attempt(session),
        }
        match (&self.if_match, &self.if_none_match) {
            // Every change but a DELETE requires the stream to exist anyway.
            (Some(Tags::Any), None) if arguments.route.verb != Verb::Delete => attempt(session),
            (Some(Tags::Versions(versions)), _) => self.write_at_any(versions, session, attempt),
            _ => self.write_at_current(arguments, session, attempt),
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
            match attempt(&session.expecting(version)) {
                Err(it) if is_conflict(&it) || it.code == ErrorCode::IdempotencyConflict => {
                    refusal = Some(it);
                }
                outcome => return outcome,
            }
        }
        refusal.map_or_else(|| fail(session, attempt), Err)
    }

    fn write_at_current<T>(
        &self,
        arguments: &Arguments,
        session: &Session,
        mut attempt: impl FnMut(&Session) -> Result<T>,
    ) -> Result<T> {
        let field = |name| arguments.path_field(name).unwrap_or_default();
        let id = StreamIdentifier::new(field("namespace"), field("name"));
        for _ in 0..ATTEMPTS_MAX {
            let version = match session.catalog()?.load_stream(&id) {
                Ok(stream) => Some(stream.metadata_version).filter(|&it| self.allows(it)),
                Err(error) if error.code().is_refusal() => None,
                Err(fault) => return Err(fault.into()),
            };
            let Some(version) = version else { return fail(session, attempt) };
            match attempt(&session.pinned_to(version)) {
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

/// Refuses a write whose conditions do not hold. It is still sent, expecting a version that cannot
/// be, because a refusal of its own, such as 404, and the first answer to a retry come before 412.
fn fail<T>(session: &Session, attempt: impl FnOnce(&Session) -> Result<T>) -> Result<T> {
    attempt(&session.pinned_to(NO_VERSION))
        .map_err(|it| if is_conflict(&it) { unmet() } else { it })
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

fn unmet() -> Problem {
    Problem::new(ErrorCode::VersionConflict, "If-Match or If-None-Match does not hold")
}

fn cannot_require_absence() -> Problem {
    Problem::invalid("only a create or a change to a stream's record can keep `If-None-Match: *`")
}

impl Tags {
    /// Several lines of one header are one list.
    fn read(headers: &HeaderMap, name: &HeaderName) -> Result<Option<Self>> {
        let lines = headers.get_all(name).iter().map(|it| String::from_utf8_lossy(it.as_bytes()));
        let lines: Vec<_> = lines.collect();
        if lines.is_empty() {
            return Ok(None);
        }
        let text = lines.join(",");
        // A bare or percent-encoded version is not an entity tag, but has always been taken as one.
        if let Ok(version) = percent_decode_str(&text).decode_utf8_lossy().trim_matches('"').parse()
        {
            return Ok(Some(Self::Versions(vec![version])));
        }
        if text == "*" {
            return Ok(Some(Self::Any));
        }
        let malformed =
            || Problem::invalid(format!("{name} takes * or tags, such as \"3\", \"4\""));
        let (mut versions, mut rest) = (Vec::new(), text.trim_start_matches([',', ' ', '\t']));
        while !rest.is_empty() {
            let (is_weak, quoted) = rest.strip_prefix("W/").map_or((false, rest), |it| (true, it));
            let tag = quoted.strip_prefix('"').and_then(|it| it.split_once('"'));
            let (tag, after) = tag.ok_or_else(malformed)?;
            // `If-Match` compares strongly, so a weak tag matches nothing there.
            if !is_weak || name == header::IF_NONE_MATCH {
                versions
                    .extend(tag.parse().ok().filter(|it: &MetadataVersion| it.to_string() == tag));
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

    fn has(&self, version: MetadataVersion) -> bool {
        match self {
            Self::Any => true,
            Self::Versions(versions) => versions.contains(&version),
        }
    }
}
