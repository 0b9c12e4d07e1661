//! Which streams some commands can send to another table.

use std::collections::BTreeSet;

use super::placement::{Placement, Placer};
use crate::{command::Command, error::Result, types::StreamIdentifier, view::View};

/// The streams whose tables some commands can change. It may hold streams whose tables they keep.
#[derive(Clone, Debug, Default)]
pub struct Reach {
    /// The streams that the commands name. The records of all others stay as they are.
    streams: BTreeSet<StreamIdentifier>,
    namespaces: BTreeSet<String>,
    is_whole_tenant: bool,
}

impl Reach {
    /// Widens this by a command, and returns whether that can change any stream's resolution.
    #[deny(clippy::wildcard_enum_match_arm, reason = "a new command may move streams")]
    pub fn add(&mut self, command: &Command) -> bool {
        match command {
            Command::RegisterTableCatalog(_)
            | Command::UnregisterTableCatalog { .. }
            | Command::SetDefaultPolicy(_) => self.is_whole_tenant = true,
            Command::CreateNamespace(namespace) => {
                self.namespaces.insert(namespace.name.clone());
            }
            Command::SetNamespacePolicy { name, .. } => {
                self.namespaces.insert(name.clone());
            }
            Command::CreateStream(_)
            | Command::ReplaceStreamProperties { .. }
            | Command::OverrideStreamProperties { .. }
            | Command::SetStreamPolicy { .. }
            | Command::DropStream { .. } => self.streams.extend(command.stream().cloned()),
            // The settings are part of a resolution, but name no table.
            Command::UpdateTableCatalog(_) => {}
            Command::CreateTenant
            | Command::DropNamespace { .. }
            | Command::SetNamespaceProperties { .. }
            | Command::RemoveNamespaceProperties { .. }
            | Command::IncreasePartitions { .. }
            | Command::Declare { .. }
            | Command::Release { .. }
            | Command::ReleaseBinding(_)
            | Command::Observe(_)
            | Command::ObserveNow { .. }
            | Command::AcquireLease { .. }
            | Command::RenewLease { .. }
            | Command::ReleaseLease { .. }
            | Command::Checkpoint { .. }
            | Command::RebuildConsumer(_)
            | Command::ResumeConsumer(_)
            | Command::RemoveConsumer(_)
            | Command::RecordDiagnostic { .. }
            | Command::Quarantine { .. }
            | Command::LiftQuarantine { .. }
            | Command::Upkeep(_)
            | Command::CheckpointWithReceipt { .. }
            | Command::KvPut { .. }
            | Command::KvDelete { .. }
            | Command::KvCheck { .. }
            | Command::KvGrantLease { .. }
            | Command::KvAcquire { .. }
            | Command::KvKeepAlive(_)
            | Command::KvCheckLease(_)
            | Command::KvRevokeLease(_)
            | Command::Amend { .. }
            | Command::SetCalendar(_)
            | Command::RemoveCalendar(_)
            | Command::AddSilence { .. }
            | Command::EndSilence(_)
            | Command::AddClosures { .. }
            | Command::SetStreamProtection { .. }
            | Command::CheckRevision(_) => return false,
        }
        true
    }

    /// Returns this, widened to every stream of the tenant.
    #[must_use]
    pub fn with_whole_tenant(self) -> Self {
        Self { is_whole_tenant: true, ..self }
    }

    /// Visits each stream within reach once, with where it goes before and after the commands.
    ///
    /// # Errors
    /// The rows are unreadable, or `visit` failed.
    pub fn compare(
        &self,
        before: View<'_>,
        after: View<'_>,
        mut visit: impl FnMut(&StreamIdentifier, &Placement, &Placement) -> Result<()>,
    ) -> Result<()> {
        let (mut old, mut new) = (Placer::new(before), Placer::new(after));
        for id in &self.streams {
            visit(id, &old.look_up(id)?, &new.look_up(id)?)?;
        }
        let namespaces: Vec<Option<&str>> = match self.is_whole_tenant {
            true => vec![None],
            false => self.namespaces.iter().map(|name| Some(name.as_str())).collect(),
        };
        for namespace in namespaces {
            before.scan_inputs(namespace, |id, stream| {
                if self.streams.contains(id) {
                    return Ok(());
                }
                visit(id, &old.place(id, stream)?, &new.place(id, stream)?)
            })?;
        }
        Ok(())
    }
}
