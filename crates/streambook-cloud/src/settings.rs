//! The settings of the clouds, and keeping their secrets out of messages.

use std::{collections::BTreeMap, fmt};

use streambook::secrets::{REDACTED, redact_text};

pub(crate) const CREDENTIALS_SETTING: &str = "STREAMBOOK_CLOUD_CREDENTIALS";
const PREFIXES: [&str; 4] = ["AWS_", "AZURE_", "GOOGLE_", CREDENTIALS_SETTING];
const SECRET_WORDS: [&str; 3] = ["KEY", "SECRET", "TOKEN"];

/// Values by their names in upper case. None is empty.
pub(crate) struct Settings(BTreeMap<String, String>);

impl Settings {
    pub(crate) fn new(all: impl IntoIterator<Item = (impl AsRef<str>, impl Into<String>)>) -> Self {
        let all = all.into_iter().map(|(name, value)| (name.as_ref().to_uppercase(), value.into()));
        let is_wanted = |(name, value): &(String, String)| {
            !value.is_empty() && PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        };
        Self(all.filter(is_wanted).collect())
    }

    /// Returns the settings of one cloud that `object_store` knows.
    pub(crate) fn of<K: std::str::FromStr>(
        &self,
        prefix: &str,
    ) -> impl Iterator<Item = (K, &String)> {
        let own = self.0.iter().filter(move |(name, _)| name.starts_with(prefix));
        own.filter_map(|(name, value)| Some((name.to_lowercase().parse().ok()?, value)))
    }

    pub(crate) fn allows_instance_credentials(&self) -> bool {
        self.0.get(CREDENTIALS_SETTING).is_some_and(|it| it == "instance")
    }

    /// Describes a failure without any credential. A query may be a signature, and an answer's body may
    /// repeat the request's headers, so only its code is kept.
    pub(crate) fn describe(&self, failure: &dyn std::error::Error) -> String {
        let mut text = failure.to_string();
        let root = std::iter::successors(failure.source(), |it| it.source()).last();
        if let Some(cause) = root.map(ToString::to_string).filter(|it| !text.contains(it)) {
            text = format!("{text}: {cause}");
        }
        for (name, value) in &self.0 {
            // A setting that should name a file may have been given the file's JSON.
            if SECRET_WORDS.iter().any(|word| name.contains(word)) || value.contains('{') {
                text = text.replace(value, REDACTED);
            }
        }
        let (start, body) =
            ["<?xml", "<Error"].iter().find_map(|it| text.split_once(it)).unwrap_or((&text, ""));
        let code = body.split_once("<Code>").and_then(|(_, rest)| rest.split('<').next());
        let words = start.split_whitespace().chain(code).filter_map(|it| it.split('?').next());
        redact_text(&words.collect::<Vec<_>>().join(" ")).into_owned()
    }
}

impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}
