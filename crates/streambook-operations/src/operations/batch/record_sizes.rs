//! Predicts the size of a reply, because a short command on a large stream has a long one.

use std::collections::HashMap;

use streambook::{Catalog, Command, StreamIdentifier};

use crate::{
    cost::{RECORD_BYTES, RecordSize, map_bytes},
    json,
};

/// Tracks the sizes of records through commands that are not committed yet.
#[derive(Debug, Default)]
pub struct RecordSizes(HashMap<StreamIdentifier, RecordSize>);

impl RecordSizes {
    /// Returns the size of the record that `command` answers with, if it answers with one.
    pub fn of_reply(&mut self, catalog: &Catalog, command: &Command) -> Option<RecordSize> {
        let text = |text_bytes| RecordSize { partitions: 0, text_bytes };
        let (id, written) = match command {
            Command::CreateStream(new) => {
                let maps = [&new.config.properties, &new.partitioning.config];
                let maps = maps.into_iter().chain([&new.schema.properties, &new.properties]);
                let policy_bytes = new.materialization.as_ref().map_or(0, json::size);
                let size = RecordSize::of_partitions(new.partitioning.count().unwrap_or(0))
                    .at_least(text(maps.map(map_bytes).sum::<usize>() + policy_bytes));
                // A small record is not tracked, because a batch may create millions of them.
                if size.bytes() > 2 * RECORD_BYTES {
                    self.0.insert(new.id.clone(), size);
                }
                return Some(size);
            }
            Command::IncreasePartitions { id, target } => {
                (id, RecordSize::of_partitions(*target as usize))
            }
            Command::ReplaceStreamProperties { id, properties, .. } => {
                (id, text(map_bytes(properties)))
            }
            Command::SetStreamPolicy { id, policy } => (id, text(json::size(policy))),
            Command::SetStreamProtection { id, .. } => (id, text(0)),
            _ => return None,
        };
        let size = self.0.entry(id.clone()).or_insert_with(|| RecordSize::of_stream(catalog, id));
        *size = size.at_least(written);
        // Setting a policy grows the record, but does not answer with it.
        if matches!(command, Command::SetStreamPolicy { .. }) { None } else { Some(*size) }
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }
}
