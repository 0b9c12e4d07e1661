//! Which names are those of credentials. Case and separators do not matter.

use std::sync::LazyLock;

use aho_corasick::AhoCorasick;
use smallvec::SmallVec;

/// Sought anywhere in a key.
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
/// Sought only at the end of a key, since `ssl.keystore.location` has `sslkey` in it.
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
/// Sought only as a key's whole last word, since `bypass` ends with `pass`.
const SECRET_WORDS: &[&str] = &["pw", "pass", "auth", "sas", "bearer", "cookie", "jwt"];
/// A key that ends with one of these words describes a credential, and does not hold one.
const SETTING_WORDS: &[&str] = &[
    "ms",
    "millis",
    "seconds",
    "secs",
    "minutes",
    "ttl",
    "timeout",
    "lifetime",
    "interval",
    "enable",
    "enabled",
    "length",
    "size",
    "iterations",
    "type",
    "algorithm",
    "mechanism",
    "class",
    "provider",
    "source",
    "file",
    "path",
    "location",
    "endpoint",
    "tokenizer",
];
/// Where tokens are issued. Other URLs under a secret's name may be secrets themselves.
const SETTING_ENDINGS: &[&str] = &["tokenurl", "tokenuri", "endpointurl"];

pub(super) fn names_secret(key: &str) -> bool {
    static FRAGMENTS: LazyLock<AhoCorasick> =
        LazyLock::new(|| AhoCorasick::new(SECRET_FRAGMENTS).expect("a few short words fit"));
    let squeezed: SmallVec<[u8; 64]> =
        key.bytes().filter(u8::is_ascii_alphanumeric).map(|it| it.to_ascii_lowercase()).collect();
    let ends_with = |endings: &[&str]| endings.iter().any(|it| squeezed.ends_with(it.as_bytes()));
    let last_word = last_word(key);
    let ends_with_word = |words: &[&str]| words.iter().any(|it| last_word.eq_ignore_ascii_case(it));

    let looks_secret = FRAGMENTS.is_match(&squeezed[..])
        || ends_with(SECRET_ENDINGS)
        || ends_with_word(SECRET_WORDS);
    looks_secret && !ends_with_word(SETTING_WORDS) && !ends_with(SETTING_ENDINGS)
}

/// `pass` of `db.pass2`, `Pass` of `dbPass`, and `PASS` of `DB_PASS`.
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
