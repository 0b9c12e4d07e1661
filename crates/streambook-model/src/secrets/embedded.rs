//! Finds credentials inside a value or a message.
//!
//! Each search passes over the text once, and looks no further than the neighbours of what it finds.

use std::{ops::Range, sync::LazyLock};

use aho_corasick::AhoCorasick;
use base64::{Engine, prelude::BASE64_STANDARD};

use super::keys::{is_one_of, is_secret_name, is_setting, last_part};

/// Text that embeds a secret has at least one of these, in either case.
const MARKERS: &[&str] = &[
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
    "private+key+",
];
/// Schemes in which a user without a password is, by custom, a token.
const TOKEN_SCHEMES: &[&str] = &["http", "https", "ws", "wss", "nats", "redis", "rediss"];
/// Schemes in which the user's place holds the name of an Azure container.
const CONTAINER_SCHEMES: &[&str] = &["abfs", "abfss", "wasb", "wasbs"];
/// Names of credentials that, inside a sentence, are more likely plain words: "second pass: done".
const PLAIN_WORDS: &[&str] = &["pass", "auth"];
/// From this length, a word with a digit in it is more likely a token than a name.
const TOKEN_BYTES_MIN: usize = 20;

pub(super) fn count_markers(text: &str) -> usize {
    static SEARCHER: LazyLock<AhoCorasick> = LazyLock::new(|| {
        let searcher = AhoCorasick::builder().ascii_case_insensitive(true).build(MARKERS);
        searcher.expect("a few short words fit")
    });
    SEARCHER.find_overlapping_iter(text).count()
}

/// Returns whether a property's value holds a secret. A value is not prose, so a space does not end
/// a URL in it: `postgres://app:12 34@db`.
pub(super) fn embeds_secret(value: &str) -> bool {
    url_password(value, after_schemes(value)).is_some() || !find_secrets(value).is_empty()
}

/// Returns the ranges of the secrets, ordered by their starts. They may overlap.
pub(super) fn find_secrets(text: &str) -> Vec<Range<usize>> {
    if count_markers(text) == 0 {
        return Vec::new();
    }
    let mut found = Vec::from_iter(url_password(text, possible_logins(text)));
    let mut previous = "";
    for (start, word) in words(text) {
        if let Some(secret) = secret_in_word(previous, word) {
            found.push(start + secret.start..start + secret.end);
        }
        found.extend(secret_parameter(word).map(|at| start + at..start + word.len()));
        previous = word;
    }
    found.extend(named_values(text));
    found.extend(private_key(text).map(|start| start..text.len()));
    found.sort_unstable_by_key(|it| it.start);
    found
}

/// Returns each word with its offset. Two fields of compact JSON count as two words.
fn words(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let words = text.split_whitespace().flat_map(|word| word.split(r#"",""#));
    words.map(move |word| (word.as_ptr().addr() - text.as_ptr().addr(), word))
}

/// Finds the login in `scheme://user:password@host`, given the offsets at which a user could start.
/// The password may hold anything, so it runs to the last `@`.
fn url_password(text: &str, mut users: impl Iterator<Item = usize>) -> Option<Range<usize>> {
    let end = text.rfind('@')?;
    let has_password = |&user: &usize| {
        user < end && text[user..end].chars().find(|c| matches!(c, ':' | '/')) == Some(':')
    };
    Some(users.find(has_password)?..end)
}

fn after_schemes(text: &str) -> impl Iterator<Item = usize> {
    text.match_indices("://").map(|(at, mark)| at + mark.len())
}

/// Returns the offset after the scheme of each URL in prose, unless the URL plainly has no login.
/// Otherwise a later mail address would make a port look like a password.
fn possible_logins(text: &str) -> impl Iterator<Item = usize> {
    words(text).flat_map(|(start, word)| {
        let has_at_sign = word.contains('@');
        let users = after_schemes(word).filter(move |&at| has_at_sign || !is_address(&word[at..]));
        users.map(move |at| start + at)
    })
}

/// Whether the rest of a URL starts with `host` or `host:port`.
fn is_address(url: &str) -> bool {
    let authority = url.split(['/', '?', '#']).next().unwrap_or(url);
    let authority = authority.trim_end_matches(|c: char| c.is_ascii_punctuation());
    authority.rsplit_once(':').is_none_or(|(host, port)| host.starts_with('[') || is_port(port))
}

fn is_port(text: &str) -> bool {
    text.parse::<u16>().is_ok()
}

fn secret_in_word(previous: &str, word: &str) -> Option<Range<usize>> {
    let is_jwt = word.split_once("eyJ").is_some_and(|(_, rest)| rest.contains(".eyJ"));
    if is_jwt || is_http_credential(previous, word) {
        return Some(0..word.len());
    }
    let last = word.rfind('@')?;
    if word[..last].contains("://") {
        return has_token_as_user(word).then(|| after_schemes(word).next().unwrap_or(0)..last);
    }
    if let Some((_, login)) = word[..last].split_once("oracle:") {
        return login.contains('/').then_some(0..last);
    }
    let (at, _) = word.rmatch_indices('@').find(|(at, _)| is_database_host(&word[at + 1..]))?;
    let login = &word[..at];
    let host = &word[at + 1..];
    (has_password_after_colon(login) || has_password_after_slash(login, host)).then_some(0..at)
}

/// Returns whether `word` is the credential after `Bearer` or `Basic` in a header, and not prose
/// such as "bearer bonds" or "Basic plan".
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

/// Matches `tcp(host)`, `account/db`, `//host` or `host:port`, but not a mail domain, a realm or an
/// image digest.
fn is_database_host(host: &str) -> bool {
    let rest = host.trim_start_matches(|c: char| c.is_alphanumeric() || "._-".contains(c));
    let port =
        rest.strip_prefix(':').and_then(|it| it.split(|c: char| !c.is_alphanumeric()).next());
    host.starts_with('[') || rest.starts_with(['/', '(']) || port.is_some_and(is_port)
}

/// Matches `user:password`, but not a JSON field and its value.
fn has_password_after_colon(login: &str) -> bool {
    login
        .match_indices(':')
        .any(|(at, _)| !login[..at].ends_with(['"', '\'']) && at + 1 < login.len())
}

/// Matches Oracle's `user/password`, but not a longer path such as `capture/spot/btc@trade/1.csv`.
fn has_password_after_slash(login: &str, host: &str) -> bool {
    let Some((user, password)) = login.split_once('/') else { return false };
    let is_path = password.contains('/') && !host.starts_with("//") && !host.contains([':', '(']);
    !user.is_empty() && !user.contains('@') && !password.is_empty() && !is_path
}

/// Matches `https://token@host`.
fn has_token_as_user(word: &str) -> bool {
    word.match_indices("://").any(|(at, mark)| {
        let scheme = last_part(&word[..at]);
        let authority = word[at + mark.len()..].split(['/', '?', '#', '"']).next();
        authority.and_then(|it| it.rsplit_once('@')).is_some_and(|(user, _)| {
            is_one_of(scheme, TOKEN_SCHEMES)
                || !is_one_of(scheme, CONTAINER_SCHEMES)
                    && user.len() >= TOKEN_BYTES_MIN
                    && user.contains(|c: char| c.is_ascii_digit())
        })
    })
}

/// Returns the offset of the first secret value in a URL's query, such as the signature of a signed
/// URL.
fn secret_parameter(word: &str) -> Option<usize> {
    word.match_indices('=').find_map(|(at, _)| {
        let (before, name) = split_parameter(&word[..at]);
        let is_secret =
            || name.eq_ignore_ascii_case("key") || assigns_secret(name, &word[at + 1..]);
        (is_in_query(before) && is_secret()).then_some(at + 1)
    })
}

/// Finds the secrets that follow their names, outside a URL's query: `password=...` in a connection
/// string, `"password": ...` in JSON, or `password: ...` in YAML or a header.
fn named_values(text: &str) -> Vec<Range<usize>> {
    let mut found = Vec::new();
    for (at, sign) in text.match_indices(['=', ':']) {
        let secret = if sign == "=" { after_equals_sign(text, at) } else { after_colon(text, at) };
        found.extend(secret);
        if found.last().is_some_and(|it| it.end == text.len()) {
            break;
        }
    }
    found
}

fn after_equals_sign(text: &str, at: usize) -> Option<Range<usize>> {
    let left = text[..at].trim_end();
    let (before, name) = split_parameter(left);
    let is_parameter = is_in_query(before) && left.len() == at;
    (!is_parameter && assigns_secret(name, &text[at + 1..])).then_some(at + 1..text.len())
}

fn after_colon(text: &str, at: usize) -> Option<Range<usize>> {
    let left = text[..at].trim_end();
    let value = &text[at + 1..];
    let unquoted = left.trim_end_matches(['"', '\'', '\\', ']']);
    let before = unquoted.trim_end_matches(|c: char| c.is_alphanumeric() || "._-".contains(c));
    let name = &unquoted[before.len()..];
    let is_field = unquoted.len() < left.len() || is_one_of(name, &["authorization", "cookie"]);
    if !(is_field || is_single_word(value)) || !holds_secret(name, value) {
        return None;
    }
    let word = value.trim_start();
    let is_in_sentence = before.trim_end_matches(' ').ends_with(char::is_alphanumeric);
    if is_field || !is_in_sentence || word.starts_with(['"', '\'', '|']) {
        return Some(at + 1..text.len());
    }
    let start = text.len() - word.len();
    let word = word.split([' ', '\n']).next().unwrap_or(word).trim_end_matches(',');
    (!is_one_of(name, PLAIN_WORDS)).then_some(start..start + word.len())
}

/// Tells `password: hunter2` from "could not read the password: no such file", and from `host:port`.
fn is_single_word(value: &str) -> bool {
    let Some(value) = value.strip_prefix(' ').map(str::trim_start) else { return false };
    value.starts_with(['"', '\'', '|'])
        || !value.trim_start_matches(|c| !matches!(c, ' ' | '\n' | ',')).starts_with(' ')
}

/// Finds a key in PEM form, or one that signs heads.
fn private_key(text: &str) -> Option<usize> {
    let pem = text.find("-----BEGIN").filter(|&begin| text[begin..].contains("PRIVATE KEY"));
    pem.into_iter().chain(text.find("PRIVATE+KEY+")).min()
}

/// Splits off the name before an `=`. It may hold brackets, slashes or escapes: `user%5Bpassword%5D`.
fn split_parameter(text: &str) -> (&str, &str) {
    let before = text.trim_end_matches(|c: char| !c.is_whitespace() && !"?&;,=".contains(c));
    text.split_at(before.len())
}

fn is_in_query(before_name: &str) -> bool {
    before_name.ends_with(['?', '&'])
}

fn assigns_secret(name: &str, rest: &str) -> bool {
    let last = last_part(name.trim_end_matches(['"', '\'', '\\', ']']));
    is_one_of(last, &["sig", "signature"]) || holds_secret(name, rest)
}

/// Whether the value that `rest` starts with is a secret under this name.
fn holds_secret(name: &str, rest: &str) -> bool {
    let is_padding = |c: char| c.is_whitespace() || "\"'\\".contains(c);
    let mut values =
        rest.trim_start_matches(is_padding).split(|c| is_padding(c) || "&;,}".contains(c));
    is_secret_name(name) && !values.next().is_some_and(|value| is_setting(name, value))
}
