//! The inline secrets that a catalog holds.

use std::collections::BTreeSet;

use streambook_model::{secrets::is_secret, *};

use super::Catalog;

impl Catalog {
    /// Describes each secret by its record, its field and its value.
    pub(super) fn inline_secrets(&self) -> BTreeSet<String> {
        let mut found = BTreeSet::new();
        let mut add = |record: String, maps: &[&Properties], policy: Option<&Policy>| {
            let overrides = policy.map(|it| &it.connection_overrides);
            for (position, map) in maps.iter().copied().chain(overrides).enumerate() {
                let secrets = map.iter().filter(|(key, value)| is_secret(key, value));
                found.extend(secrets.map(|pair| format!("{record} {position} {pair:?}")));
            }
        };
        add("default".to_owned(), &[], self.default_policy.as_ref());
        for (name, it) in &self.table_catalogs {
            add(format!("table catalog {name:?}"), &[&it.connection, &it.properties], None);
        }
        for (name, it) in &self.namespaces {
            add(format!("namespace {name:?}"), &[&it.properties], it.materialization.as_ref());
        }
        for it in self.streams.values().map(|stream| &stream.spec) {
            let NewStream { id, config, partitioning, schema, properties, .. } = it;
            let maps = [&config.properties, &partitioning.config, &schema.properties, properties];
            add(format!("{id:?}"), &maps, it.materialization.as_ref());
        }
        for (key, state) in &self.keys {
            let text = str::from_utf8(&state.value).unwrap_or_default();
            add("key".to_owned(), &[&[(key, text)].into()], None);
        }
        for (id, consumer) in &self.consumers {
            let receipt = consumer.receipt().unwrap_or_default();
            add(format!("consumer {id:?}"), &[&[("receipt", receipt)].into()], None);
        }
        found
    }
}
