//! Recognises the names of credentials. Case and separators do not matter.

use std::sync::LazyLock;

use aho_corasick::AhoCorasick;
use smallvec::SmallVec;

/// These match anywhere in a key.
const SECRET_FRAGMENTS: &[&str] = &[
    "password",
    "passwd",
    "passphrase",
    "secret",
    "token",
    "credential",
    "apikey",
    "accesskey",
    "privatekey",
    "accountkey",
    "sharedkey",
    "signingkey",
    "encryptionkey",
    "keystorekey",
    "authorization",
    "connectionstring",
    "jaasconfig",
    "userinfo",
];
/// These match only at the end of a key, since `ssl.keystore.location` has `sslkey` in it.
const SECRET_ENDINGS: &[&str] = &[
    "appkey",
    "authkey",
    "clientkey",
    "hmackey",
    "licensekey",
    "masterkey",
    "saskey",
    "sseckey",
    "ssecustomerkey",
    "ssekey",
    "sshkey",
    "sslkey",
    "subscriptionkey",
    "tlskey",
    "dbpass",
    "pgpass",
    "pwd",
];
/// These match only as a key's whole last word, since `bypass` ends with `pass`.
const SECRET_WORDS: &[&str] = &["pw", "pass", "auth", "sas", "bearer", "cookie", "jwt"];
/// The last words of settings that hold a count or a duration.
const NUMBER_WORDS: &[&str] = &[
    "ms",
    "millis",
    "seconds",
    "secs",
    "minutes",
    "ttl",
    "timeout",
    "lifetime",
    "interval",
    "length",
    "size",
    "iterations",
];
/// The harmless values of a key that ends in `source` or `type`. Any other value could be a
/// password.
const KNOWN_SOURCE_TYPES: &[&str] =
    &["none", "env", "file", "url", "user_info", "sasl_inherit", "bearer"];
/// The endings of keys that hold the URL of a token issuer. Any other URL under a secret's name may
/// itself be a secret.
const ISSUER_ENDINGS: &[&str] =
    &["tokenurl", "tokenuri", "tokenendpoint", "tokenendpointurl", "tokenendpointuri"];

/// Whether `key` is about a credential. It may still be a [setting](is_setting).
pub(super) fn is_secret_name(key: &str) -> bool {
    static ANY: LazyLock<AhoCorasick> = LazyLock::new(|| {
        let all = [SECRET_FRAGMENTS, SECRET_ENDINGS, SECRET_WORDS].concat();
        AhoCorasick::new(all).expect("a few short words fit")
    });
    static FRAGMENTS: LazyLock<AhoCorasick> =
        LazyLock::new(|| AhoCorasick::new(SECRET_FRAGMENTS).expect("a few short words fit"));
    let normalized = normalize(key);
    // Every write and every answer asks about each of its keys, and one search clears most of them.
    if !ANY.is_match(&normalized[..]) {
        return false;
    }
    FRAGMENTS.is_match(&normalized[..])
        || SECRET_ENDINGS.iter().any(|it| normalized.ends_with(it.as_bytes()))
        || is_one_of(last_word(key), SECRET_WORDS)
        || is_one_of(last_part(key), SECRET_WORDS)
}

/// Whether this describes a credential without holding one, as `token.ttl=60` does. The key alone
/// cannot tell, since `db.password.source` may be the password of a source.
pub(super) fn is_setting(key: &str, value: &str) -> bool {
    match last_word(key).to_ascii_lowercase().as_str() {
        word if NUMBER_WORDS.contains(&word) => is_number(value),
        "enable" | "enabled" | "auth" | "pass" => is_one_of(value, &["true", "false"]),
        "file" | "path" | "location" => {
            ["/", "./", "../", "~/"].iter().any(|it| is_path(value, it))
        }
        "class" | "provider" => value.split(',').all(is_class_name),
        "source" | "type" => is_one_of(value, KNOWN_SOURCE_TYPES),
        _ => {
            let normalized = normalize(key);
            ISSUER_ENDINGS.iter().any(|it| normalized.ends_with(it.as_bytes()))
                && ["http://", "https://"].iter().any(|it| is_path(value, it))
        }
    }
}

/// Whether `key` asks where something is, as `credentials.location` does.
pub(super) fn is_location_name(key: &str) -> bool {
    is_one_of(last_word(key), &["file", "path", "location", "dir", "directory", "url", "uri"])
}

fn is_number(value: &str) -> bool {
    let value = value.strip_prefix('-').unwrap_or(value);
    let unit = value.trim_start_matches(|c: char| c.is_ascii_digit());
    unit.len() < value.len() && ["", "ms", "s", "m", "min", "h", "d"].contains(&unit)
}

fn is_path(value: &str, start: &str) -> bool {
    value.starts_with(start) && value.chars().all(|c| c.is_alphanumeric() || "/.:~_-".contains(c))
}

/// Matches a Java class name with at least two packages, such as `org.lake.Provider`.
fn is_class_name(value: &str) -> bool {
    let Some((packages, class)) = value.trim().rsplit_once('.') else { return false };
    packages.contains('.')
        && packages.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '_' | '.'))
        && class.starts_with(|c: char| c.is_ascii_uppercase())
        && class.chars().all(|c| c.is_ascii_alphanumeric() || c == '$')
}

pub(super) fn is_one_of(word: &str, words: &[&str]) -> bool {
    words.iter().any(|it| word.eq_ignore_ascii_case(it))
}

fn normalize(key: &str) -> SmallVec<[u8; 64]> {
    key.bytes().filter(u8::is_ascii_alphanumeric).map(|it| it.to_ascii_lowercase()).collect()
}

/// Returns what follows the last separator, in whatever case: `SaS` of `azure.SaS`.
pub(super) fn last_part(key: &str) -> &str {
    key.rsplit(|c: char| !c.is_ascii_alphanumeric()).next().unwrap_or(key)
}

/// Returns the last word: `pass` of `db.pass2`, `Pass` of `dbPass`, and `PASS` of `DB_PASS`.
fn last_word(key: &str) -> &str {
    let is_upper = |c: char| c.is_ascii_uppercase();
    let key = key.trim_end_matches(|c: char| !c.is_alphabetic());
    let before = key.trim_end_matches(char::is_lowercase);
    let before = if before.len() == key.len() {
        before.trim_end_matches(is_upper)
    } else {
        before.strip_suffix(is_upper).unwrap_or(before)
    };
    &key[before.len()..]
}
