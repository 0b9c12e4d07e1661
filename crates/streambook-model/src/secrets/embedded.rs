//! Finding credentials inside a value or a message.
//!
//! Each search passes over the text once, and looks no further than the neighbours of what it finds.

use std::{ops::Range, sync::LazyLock};

use aho_corasick::AhoCorasick;
use base64::{Engine, prelude::BASE64_STANDARD};

use super::keys::names_secret;

/// Text that embeds a secret has at least one of these, in either case.
const MARKS: &[&str] = &[
    "@",
    "=",
    ": ",
    "\":",
    "\" :",
    "':",
    "authorization:",
    "bearer ",
    "basic ",
    ".eyj",
    "private key",
];
/// Schemes in which a user without a password is, by custom, a token.
const TOKEN_SCHEMES: &[&str] = &["http", "https", "ws", "wss", "nats", "redis", "rediss"];
/// Schemes in which the user's place holds the name of an Azure container.
const CONTAINER_SCHEMES: &[&str] = &["abfs", "abfss", "wasb", "wasbs"];
/// From this length, a word with a digit in it is more likely a token than a name.
const TOKEN_BYTES_MIN: usize = 20;

pub(super) fn count_marks(text: &str) -> usize {
    static SEARCHER: LazyLock<AhoCorasick> = LazyLock::new(|| {
        let searcher = AhoCorasick::builder().ascii_case_insensitive(true).build(MARKS);
        searcher.expect("a few short words fit")
    });
    SEARCHER.find_overlapping_iter(text).count()
}

/// Where the secrets are, in the order of their starts. They may overlap.
pub(super) fn find_secrets(text: &str) -> Vec<Range<usize>> {
    if count_marks(text) == 0 {
        return Vec::new();
    }
    let mut found = Vec::from_iter(url_password(text));
    let mut previous = "";
    for (start, word) in words(text) {
        if let Some(secret) = secret_in_word(previous, word) {
            found.push(start + secret.start..start + secret.end);
        }
        found.extend(secret_parameter(word).map(|at| start + at..start + word.len()));
        previous = word;
    }
    for start in [named_value(text), private_key(text)].into_iter().flatten() {
        found.push(start..text.len());
    }
    found.sort_unstable_by_key(|it| it.start);
    found
}

/// Each word, with where it starts. Two fields of compact JSON count as two words.
fn words(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let words = text.split_whitespace().flat_map(|word| word.split(r#"",""#));
    words.map(move |word| (word.as_ptr().addr() - text.as_ptr().addr(), word))
}

/// `scheme://user:password@host`. The password may hold anything, so it runs to the last `@`.
fn url_password(text: &str) -> Option<Range<usize>> {
    let (before_host, _) = text.rsplit_once('@')?;
    let mut users = before_host.match_indices("://").map(|(at, mark)| at + mark.len());
    let has_password =
        |&user: &usize| before_host[user..].chars().find(|c| matches!(c, ':' | '/')) == Some(':');
    Some(users.find(has_password)?..before_host.len())
}

fn secret_in_word(previous: &str, word: &str) -> Option<Range<usize>> {
    let is_jwt = word.split_once("eyJ").is_some_and(|(_, rest)| rest.contains(".eyJ"));
    if is_jwt || is_http_credential(previous, word) {
        return Some(0..word.len());
    }
    let (login, host) = word.rsplit_once('@')?;
    if has_password_after_colon(login, host) || has_password_after_slash(login, host) {
        return Some(0..login.len());
    }
    has_token_as_user(word).then(|| word.find("://").map_or(0, |at| at + 3)..login.len())
}

/// What follows `Bearer` or `Basic` in a header, but not in "bearer bonds" or "Basic plan".
fn is_http_credential(scheme: &str, word: &str) -> bool {
    let scheme = scheme.as_bytes();
    let follows = |name: &str| {
        let start = scheme.len().checked_sub(name.len());
        start.is_some_and(|start| scheme[start..].eq_ignore_ascii_case(name.as_bytes()))
    };
    let word = word.split(['"', '\'', '\\', ',', ')']).next().unwrap_or_default();
    if follows("basic") {
        let is_login = |it: Vec<u8>| it.contains(&b':') && str::from_utf8(&it).is_ok();
        return BASE64_STANDARD.decode(word).is_ok_and(is_login);
    }
    let is_prose = || word.trim_end_matches(['.', ':']).bytes().all(|it| it.is_ascii_lowercase());
    scheme.ends_with(b"Bearer") || follows("bearer") && !is_prose()
}

/// `user:password@tcp(host)/db` and `user:password@account/db`, but no mail address or image digest.
fn has_password_after_colon(login: &str, host: &str) -> bool {
    let is_separator = |(at, _): (usize, &str)| {
        let (user, password) = (&login[..at], &login[at + 1..]);
        !user.ends_with(['"', '\'']) && !user.ends_with("mailto") && !password.is_empty()
    };
    // These have no user, or name it after the last colon.
    let is_other_form = login.contains("://") || login.contains("jdbc:oracle:");
    !is_other_form && !host.starts_with("sha256:") && login.match_indices(':').any(is_separator)
}

/// Oracle's `user/password@//host/service`, but not `kafka/host@REALM` or `owner/repository@v4`.
fn has_password_after_slash(login: &str, host: &str) -> bool {
    let has_port = host.split_once(':').is_some_and(|(name, port)| {
        name != "sha256" && port.starts_with(|c: char| c.is_ascii_digit())
    });
    let is_database = has_port || host.contains(['/', '(']) || login.contains("oracle:");
    let has_password =
        login.split_once('/').is_some_and(|(user, rest)| !user.is_empty() && !rest.is_empty());
    is_database && has_password && !login.contains("://")
}

/// `https://token@host`
fn has_token_as_user(word: &str) -> bool {
    word.match_indices("://").any(|(at, mark)| {
        let scheme = word[..at].rsplit(|c: char| !c.is_ascii_alphanumeric()).next();
        let is_among = |schemes: &[&str]| {
            scheme.is_some_and(|scheme| schemes.iter().any(|it| scheme.eq_ignore_ascii_case(it)))
        };
        let authority = word[at + mark.len()..].split(['/', '?', '#', '"']).next();
        authority.and_then(|it| it.rsplit_once('@')).is_some_and(|(user, _)| {
            is_among(TOKEN_SCHEMES)
                || !is_among(CONTAINER_SCHEMES)
                    && user.len() >= TOKEN_BYTES_MIN
                    && user.contains(|c: char| c.is_ascii_digit())
        })
    })
}

/// Where the first secret value of a URL's query starts, such as the signature of a signed URL.
fn secret_parameter(word: &str) -> Option<usize> {
    word.match_indices('=').find_map(|(at, _)| {
        let (before, name) = split_name(&word[..at]);
        let is_secret = || name.eq_ignore_ascii_case("key") || names_secret_value(name);
        (is_in_query(before) && is_secret()).then_some(at + 1)
    })
}

/// Where the first secret starts that follows its name, outside a URL's query: `password=...` in a
/// connection string, `"password": ...` in JSON, or `password: ...` in YAML or a header.
fn named_value(text: &str) -> Option<usize> {
    text.match_indices(['=', ':']).find_map(|(at, sign)| {
        let (left, value) = (text[..at].trim_end(), &text[at + 1..]);
        let unquoted = left.trim_end_matches(['"', '\'', '\\', ']']);
        let (before, name) = split_name(unquoted);
        let is_secret = if sign == "=" {
            let is_parameter = is_in_query(before) && unquoted.len() == at;
            !is_parameter && names_secret_value(name)
        } else {
            let is_assignment = unquoted.len() < left.len()
                || ["authorization", "cookie"].iter().any(|it| name.eq_ignore_ascii_case(it))
                || is_single_word(value);
            is_assignment && names_secret(name)
        };
        is_secret.then_some(at + 1)
    })
}

/// Tells `password: hunter2` from "could not read the password: no such file", and from `host:port`.
fn is_single_word(value: &str) -> bool {
    let Some(value) = value.strip_prefix(' ').map(str::trim_start) else { return false };
    value.starts_with(['"', '\'', '|'])
        || !value.trim_start_matches(|c| !matches!(c, ' ' | '\n' | ',')).starts_with(' ')
}

fn private_key(text: &str) -> Option<usize> {
    let begin = text.find("-----BEGIN")?;
    text[begin..].contains("PRIVATE KEY").then_some(begin)
}

/// Splits off the name that `text` ends with.
fn split_name(text: &str) -> (&str, &str) {
    let before = text.trim_end_matches(|c: char| c.is_alphanumeric() || "._-".contains(c));
    text.split_at(before.len())
}

fn is_in_query(before_name: &str) -> bool {
    before_name.ends_with(['?', '&'])
}

fn names_secret_value(name: &str) -> bool {
    let last = name.rsplit(['-', '_', '.']).next().unwrap_or(name);
    names_secret(name) || ["sig", "signature"].iter().any(|it| last.eq_ignore_ascii_case(it))
}
