//! The commands that create, update and remove each kind of object, and what stands in their way.

use std::collections::BTreeSet;

use super::{NamespaceSpec, StreamSpec, spec::Spec};
use crate::{
    codec,
    command::Command,
    error::{Error, Result},
    types::{Calendar, LifecycleState, Policy, Properties, TableCatalog, TableCatalogUpdate},
    view::View,
};

/// A log id takes at most this much in an entry.
const LOG_ID_BYTES: usize = 8;

/// The commands that make a catalog hold an object, and the obstacles to them. Deciding would find most
/// obstacles too, but only the first.
pub(super) trait Commands: Spec {
    fn create(self) -> Command;

    /// The commands that turn `stored`, which differs, into this.
    fn update(&self, _stored: &Self) -> Vec<Command> {
        vec![self.clone().create()]
    }

    fn remove(&self) -> Command;

    fn obstacle_to_create(&self, _: &View<'_>) -> Result<Option<Error>> {
        Ok(None)
    }

    /// Each obstacle comes with the field that causes it.
    fn obstacles_to_update(&self, _stored: &Self) -> Vec<(&'static str, Error)> {
        Vec::new()
    }

    fn obstacle_to_remove(&self, _: &View<'_>) -> Result<Option<Error>> {
        Ok(None)
    }

    /// Estimates the bytes of an event that carries its record.
    fn record_bytes(&self) -> usize {
        codec::encode(&self.clone().create()).len() + LOG_ID_BYTES * self.log_count()
    }

    fn log_count(&self) -> usize {
        0
    }
}

impl Commands for TableCatalog {
    fn create(self) -> Command {
        Command::RegisterTableCatalog(self)
    }

    fn update(&self, stored: &Self) -> Vec<Command> {
        if self.kind != stored.kind {
            return vec![stored.remove(), self.clone().create()];
        }
        let (connection, remove_connection) = edits(&stored.connection, &self.connection);
        let (properties, remove_properties) = edits(&stored.properties, &self.properties);
        let name = self.name.clone();
        let update = TableCatalogUpdate {
            name,
            connection,
            properties,
            remove_connection,
            remove_properties,
        };
        vec![Command::UpdateTableCatalog(Box::new(update))]
    }

    fn remove(&self) -> Command {
        Command::UnregisterTableCatalog { name: self.name.clone() }
    }
}

impl Commands for Policy {
    fn create(self) -> Command {
        Command::SetDefaultPolicy(Some(Box::new(self)))
    }

    fn remove(&self) -> Command {
        Command::SetDefaultPolicy(None)
    }
}

impl Commands for NamespaceSpec {
    fn create(self) -> Command {
        Command::CreateNamespace(Box::new(self.into()))
    }

    fn update(&self, stored: &Self) -> Vec<Command> {
        let name = || self.name.clone();
        let (properties, keys) = edits(&stored.properties, &self.properties);
        let mut commands = Vec::new();
        // Keys are removed first, so that the map stays within its limits in between.
        if !keys.is_empty() {
            commands.push(Command::RemoveNamespaceProperties { name: name(), keys });
        }
        if !properties.is_empty() {
            commands.push(Command::SetNamespaceProperties { name: name(), properties });
        }
        if self.policy != stored.policy {
            commands
                .push(Command::SetNamespacePolicy { name: name(), policy: self.policy.clone() });
        }
        commands
    }

    fn remove(&self) -> Command {
        Command::DropNamespace { name: self.name.clone() }
    }
}

impl Commands for StreamSpec {
    fn create(self) -> Command {
        Command::CreateStream(Box::new(self.into()))
    }

    fn update(&self, stored: &Self) -> Vec<Command> {
        let mut commands = Vec::new();
        if self.properties != stored.properties {
            let properties = self.properties.clone();
            commands.push(Command::OverrideStreamProperties { id: self.id(), properties });
        }
        if self.policy != stored.policy {
            commands.push(Command::SetStreamPolicy { id: self.id(), policy: self.policy.clone() });
        }
        if self.protected != stored.protected {
            commands
                .push(Command::SetStreamProtection { id: self.id(), protected: self.protected });
        }
        if self.partitions > stored.partitions {
            commands.push(Command::IncreasePartitions { id: self.id(), target: self.partitions });
        }
        commands
    }

    fn remove(&self) -> Command {
        Command::DropStream { id: self.id(), purge: false }
    }

    fn obstacle_to_create(&self, view: &View<'_>) -> Result<Option<Error>> {
        let id = self.id();
        let is_dropped = match view.stream_record(&id)? {
            Some(record) => record.state == LifecycleState::Deleting,
            None => view.tombstone(&id)?.is_some(),
        };
        Ok(is_dropped.then_some(Error::StreamPermanentlyDeleted(id)))
    }

    fn obstacles_to_update(&self, stored: &Self) -> Vec<(&'static str, Error)> {
        let id = self.id().to_string();
        let mut obstacles = Vec::new();
        if self.partitions < stored.partitions {
            let message = format!(
                "stream {id:?} has {} partitions, and cannot shrink to {}",
                stored.partitions, self.partitions
            );
            obstacles.push(("partitions", Error::invalid(message)));
        }
        for (field, differs) in [
            (
                "exclusive_logical_name",
                self.exclusive_logical_name != stored.exclusive_logical_name,
            ),
            ("config", self.config != stored.config),
            ("partitioning", self.partitioning != stored.partitioning),
            ("schema", self.schema != stored.schema),
        ] {
            if differs {
                let message = format!(
                    "this differs from what stream {id:?} was created with, and cannot change; \
                     an export shows what it is"
                );
                obstacles.push((field, Error::invalid(message)));
            }
        }
        if stored.exclusive_logical_name && self.logical_id() != stored.logical_id() {
            let name = stored.logical_id().name;
            obstacles.push(("properties", Error::LogicalNameIsExclusive { id: self.id(), name }));
        }
        obstacles
    }

    fn obstacle_to_remove(&self, _: &View<'_>) -> Result<Option<Error>> {
        Ok(self.protected.then(|| Error::StreamProtected(self.id())))
    }

    fn log_count(&self) -> usize {
        self.partitions as usize
    }
}

impl Commands for Calendar {
    fn create(self) -> Command {
        Command::SetCalendar(Box::new(self))
    }

    fn remove(&self) -> Command {
        Command::RemoveCalendar(self.name.clone())
    }

    fn obstacle_to_remove(&self, view: &View<'_>) -> Result<Option<Error>> {
        let in_use = |feed| Error::CalendarInUse { name: self.name.clone(), feed: Box::new(feed) };
        Ok(view.first_feed_of(&self.name)?.map(in_use))
    }
}

/// Returns the pairs to set and the keys to remove, to turn one map into another.
fn edits(from: &Properties, to: &Properties) -> (Properties, Vec<String>) {
    let old_pairs = BTreeSet::from_iter(from);
    let new_keys: BTreeSet<_> = to.iter().map(|(key, _)| key).collect();
    let removed = from.iter().map(|(key, _)| key).filter(|key| !new_keys.contains(key));
    (
        to.iter().filter(|pair| !old_pairs.contains(pair)).collect(),
        removed.map(Into::into).collect(),
    )
}
