//! The words of an embedder, which generated logs then use beside the built-in ones.

use streambook_model::Entry;

use super::{choices::Choices, events, script::Script};

/// The properties, keys and namespaces that an applier looks for. Without them a generated log never
/// holds any, and the applier's own logic does not run.
///
/// ```
/// use streambook_testkit::Vocabulary;
///
/// let vocabulary = Vocabulary::new()
///     .with_namespace("kafka")
///     .with_property("retention.ms", ["0", "86400000", "-1", "for ever"])
///     .with_key("brokers/1", [r#"{"rack":"a"}"#, r#"{"rack":"b"}"#]);
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Vocabulary {
    pub(super) namespaces: Vec<String>,
    pub(super) properties: Vec<(String, String)>,
    pub(super) keys: Vec<(String, Vec<u8>)>,
}

impl Vocabulary {
    /// A vocabulary without words.
    pub const fn new() -> Self {
        Self { namespaces: Vec::new(), properties: Vec::new(), keys: Vec::new() }
    }

    /// Adds a namespace, for its record and for streams.
    pub fn with_namespace(mut self, name: impl Into<String>) -> Self {
        self.namespaces.push(name.into());
        self
    }

    /// Adds a property of streams, namespaces and table catalogs, with the values that it takes.
    /// Include some that the applier does not expect, since any caller can set them.
    pub fn with_property(
        mut self,
        key: &str,
        values: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        self.properties.extend(values.into_iter().map(|value| (key.to_owned(), value.into())));
        self
    }

    /// Adds one of the node's own keys, with the values that it takes. It never gets any other.
    pub fn with_key(
        mut self,
        key: &str,
        values: impl IntoIterator<Item = impl Into<Vec<u8>>>,
    ) -> Self {
        self.keys.extend(values.into_iter().map(|value| (key.to_owned(), value.into())));
        self
    }

    /// The log that the commands on a [tape](super) leave.
    pub fn log(&self, tape: &[u8]) -> Vec<Entry> {
        Script::with_model(tape, self).0.log()
    }

    /// A gapless log of arbitrary events, most of which no command would produce there.
    pub fn arbitrary_log(&self, tape: &[u8]) -> Vec<Entry> {
        let mut log = Vec::<Entry>::new();
        for choices in Choices::turns(tape, self) {
            log.push(events::entry(choices, log.last()));
        }
        log
    }
}
