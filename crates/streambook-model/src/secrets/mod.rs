//! Recognising and hiding secrets in property maps and in free text.
//!
//! A value is a secret when its key looks like that of a credential, or when it embeds one, as a URL
//! with a password does. A reference such as `env:NAME` is not one: Streambook stores it as text and
//! never follows it. Everything here takes time linear in its input.

mod embedded;
pub(crate) mod json;
mod keys;
pub(crate) mod messages;
pub(crate) mod reference;

use std::borrow::Cow;

pub use self::json::redact_json;
use self::{
    embedded::{count_markers, embeds_secret, find_secrets},
    keys::{is_secret_name, is_setting},
    reference::Reference,
};
use crate::{
    resolve::{literals_in, logical_name_in, properties_in},
    types::LOGICAL_NAME_PROPERTY,
};

/// What stands in for a secret.
pub const REDACTED: &str = "<redacted>";

/// Whether `value` under `key` must be kept out of output.
pub fn is_secret(key: &str, value: &str) -> bool {
    !value.is_empty()
        && Reference::parse(value).is_none()
        && (is_secret_name(key) && !is_setting(key, value) || embeds_secret(value))
}

/// `value`, or [`REDACTED`] if it is a secret.
pub fn redact<'a>(key: &str, value: &'a str) -> &'a str {
    if is_secret(key, value) { REDACTED } else { value }
}

/// Free text, such as an error's message, with [`REDACTED`] for each secret in it. Where the end of a
/// secret is uncertain, the rest of the text goes with it.
///
/// ```
/// # use streambook_model::secrets::redact_text;
/// let shown = redact_text("postgres://app:hunter2@db refused the connection");
/// assert_eq!(shown, "postgres://<redacted>@db refused the connection");
/// ```
pub fn redact_text(text: &str) -> Cow<'_, str> {
    let secrets = find_secrets(text);
    if secrets.is_empty() {
        return Cow::Borrowed(text);
    }
    let mut shown = String::new();
    let mut end = 0;
    for secret in secrets {
        if secret.start > end || shown.is_empty() {
            shown.extend([&text[end..secret.start], REDACTED]);
        }
        end = end.max(secret.end);
    }
    Cow::Owned(shown + &text[end..])
}

/// Returns whether the table `name` that `template` produced may contain a secret. Whoever may set
/// a policy could write a template that copies a stream's password into the name.
///
/// The literal text around a value can disguise it, so this only checks whether the name has more
/// markers of a secret than that text accounts for.
pub(crate) fn may_reveal_secret(template: &str, name: &str) -> bool {
    let has_extra_markers = count_markers(name) > literals_in(template).map(count_markers).sum();
    properties_in(template).any(|key| has_extra_markers || is_secret_name(key))
}

/// Returns whether a resolved table's `name` may contain a secret, given the template of its policy.
/// The stream is not at hand, so its logical name is cut out of the table's.
pub(crate) fn is_secret_table_name(template: Option<&str>, name: &str) -> bool {
    embeds_secret(name)
        || template.is_some_and(|template| {
            may_reveal_secret(template, name)
                || logical_name_in(template, name).is_some_and(embeds_secret)
        })
}

/// A logical name, or [`REDACTED`] if it embeds a secret.
pub(crate) fn redact_logical_name(name: &str) -> &str {
    redact(LOGICAL_NAME_PROPERTY, name)
}
