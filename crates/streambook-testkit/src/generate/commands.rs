//! Requests that mostly make sense in the state that the model is in.

use streambook_model::{
    internal::{UpkeepCommand, WorkKind},
    *,
};

use super::{dice::Dice, policies::policy, script::Turn, values};
use crate::model::{Catalog, Model};

pub(super) struct Author<'a> {
    dice: Dice<'a>,
    tenant: TenantName,
    catalog: &'a Catalog,
    head: LogIndex,
    now: UnixMs,
    has_upkeep: bool,
    /// The stream of the command before, so that those of one entry often depend on each other.
    last_stream: Option<StreamIdentifier>,
}

impl Author<'_> {
    pub(super) fn request(
        mut dice: Dice<'_>,
        model: &Model,
        earlier: &[Turn],
        now: UnixMs,
        has_upkeep: bool,
    ) -> Request {
        let keyed = earlier.iter().filter(|turn| turn.request.idempotency_key.is_some());
        if dice.one_in(12)
            && let Some(retry) = dice.usually(keyed)
        {
            return retry.request.clone();
        }
        let tenant = values::tenant(&mut dice);
        let mut request = Request::new(tenant.clone(), Vec::<Step>::new());
        request.actor = values::name(&mut dice);
        request.reason = (!dice.one_in(8)).then(|| values::remark(&mut dice));
        request.idempotency_key = dice.maybe(8, values::name);
        request.dry_run = dice.one_in(24);
        let commands = match dice.below(32) {
            0..24 => 1,
            31 => 0,
            _ => 2 + dice.below(3),
        };
        let (empty, catalog) = (Catalog::default(), model.catalog(&tenant));
        if catalog.is_none() && !dice.one_in(4) {
            request.steps.push(Command::CreateTenant.into());
        }
        let (catalog, head) = (catalog.unwrap_or(&empty), model.head());
        let mut author = Author { dice, tenant, catalog, head, now, has_upkeep, last_stream: None };
        request.steps.extend((0..commands).map(|_| author.step()));
        request
    }

    fn step(&mut self) -> Step {
        let expectation = self.dice.below(64);
        let finish = if self.has_upkeep && self.dice.one_in(3) { self.finish() } else { None };
        let command = finish.unwrap_or_else(|| match self.dice.below(32) {
            0..11 => self.on_a_stream(),
            11..15 => self.on_a_namespace(),
            15..18 => self.on_the_tenant(),
            18..23 => self.on_feeds(),
            31 if self.has_upkeep => self.upkeep(),
            _ => self.on_a_consumer(),
        });
        self.last_stream = command.stream().cloned();
        let record = command.stream().and_then(|id| self.catalog.streams.get(id));
        let expected = match (expectation, record) {
            (52..62, Some(record)) => Some(record.version),
            (62, Some(record)) => Some(record.version - 1),
            (63, _) => Some(1),
            _ => None,
        };
        let mut step = Step::from(command);
        step.expected_version = expected.map(MetadataVersion::new);
        step
    }

    fn stream(&mut self) -> StreamIdentifier {
        let dice = &mut self.dice;
        let known = self.catalog.streams.keys().chain(self.catalog.graves.keys().take(1));
        (self.last_stream.take().or_else(|| dice.usually(known).cloned()))
            .unwrap_or_else(|| values::identifier(dice))
    }

    fn on_a_stream(&mut self) -> Command {
        let kind = if self.catalog.streams.is_empty() {
            self.dice.pick(&[0, 0, 0, 11])
        } else {
            self.dice.below(12)
        };
        let id = if kind < 3 { values::identifier(&mut self.dice) } else { self.stream() };
        let dice = &mut self.dice;
        match kind {
            0..4 => Command::CreateStream(Box::new(values::new_stream(dice, id))),
            4 | 5 => {
                let target = dice.pick(&[2, 3, 4, 5, 6, 1, 0, u32::MAX]);
                Command::IncreasePartitions { id, target }
            }
            6 | 7 => Command::ReplaceStreamProperties {
                id,
                properties: values::properties(dice),
                source_revision: dice.pick(&[0, 1, 2, 3, u64::MAX]),
            },
            8 | 9 => Command::SetStreamPolicy { id, policy: policy_or_none(dice) },
            _ => Command::DropStream { id, purge: dice.flip() },
        }
    }

    fn on_a_namespace(&mut self) -> Command {
        let dice = &mut self.dice;
        let Some(name) = dice.usually(self.catalog.namespaces.keys()).cloned() else {
            return Command::CreateNamespace(Box::new(values::namespace(dice)));
        };
        let name = dice.maybe(8, values::namespace_name).unwrap_or(name);
        match dice.below(5) {
            0 => Command::SetNamespaceProperties { name, properties: values::properties(dice) },
            1 => {
                let keys = dice.up_to(4, values::property_key);
                Command::RemoveNamespaceProperties { name, keys }
            }
            2 => Command::SetNamespacePolicy { name, policy: policy_or_none(dice) },
            3 => Command::DropNamespace { name },
            _ => Command::CreateNamespace(Box::new(values::namespace(dice))),
        }
    }

    fn on_the_tenant(&mut self) -> Command {
        let dice = &mut self.dice;
        match dice.below(12) {
            0..6 => Command::RegisterTableCatalog(values::table_catalog(dice)),
            6..9 => Command::SetDefaultPolicy(policy_or_none(dice)),
            9 | 10 => Command::UnregisterTableCatalog { name: values::catalog_name(dice) },
            _ => Command::CreateTenant,
        }
    }

    fn on_feeds(&mut self) -> Command {
        let (dice, now) = (&mut self.dice, self.now);
        let key = |dice: &mut Dice<'_>| {
            let known = if dice.flip() { dice.usually(self.catalog.declared.keys()) } else { None };
            known.cloned().unwrap_or_else(|| values::feed_key(dice))
        };
        match dice.below(8) {
            0..3 => Command::Declare {
                sync: dice.maybe(3, values::name),
                declarations: dice.up_to(4, |dice| {
                    let key = key(dice);
                    values::declaration(dice, key, now)
                }),
            },
            3..6 => Command::Observe(dice.up_to(4, |dice| {
                let key = key(dice);
                values::observation(dice, key, now)
            })),
            6 => {
                Command::Release { binding: dice.maybe(2, values::name), keys: dice.up_to(3, key) }
            }
            _ => Command::ReleaseBinding(values::name(dice)),
        }
    }

    fn on_a_consumer(&mut self) -> Command {
        let dice = &mut self.dice;
        let known = dice.usually(&self.catalog.consumers);
        let consumer: ConsumerId = known.map_or_else(|| values::name(dice), |(id, _)| id.clone());
        let record = known.map(|(_, record)| record);
        let fence = dice.usually(record.and_then(|it| it.lease.as_ref())).map(|it| it.fence);
        let fence = FenceToken::new(fence.unwrap_or(1));
        let subject = dice.usually(record.and_then(|it| it.subject.clone()));
        let subject = subject.unwrap_or_else(|| values::subject(dice));
        let duration_ms = dice.pick(&[1000, 1000, 1, 1, 60_000, 86_400_000, 86_400_001, 0]);
        let head = self.head.get();
        let index = LogIndex::new(dice.pick(&[head, head, head / 2, 1, 1, 0, head + 1]));
        let follower = values::follower(dice, consumer.clone());
        match if record.is_none() && !dice.one_in(4) { 0 } else { dice.below(16) } {
            0..3 => {
                Command::AcquireLease { consumer, subject, owner: values::name(dice), duration_ms }
            }
            3..7 => {
                let tenant = dice.maybe(8, values::tenant).unwrap_or_else(|| self.tenant.clone());
                let cursor = values::cursor(dice, tenant, subject, index);
                Command::Checkpoint { consumer, fence, cursor, software_version: "1".to_owned() }
            }
            7 => Command::RenewLease { consumer, fence, duration_ms },
            8 => Command::ReleaseLease { consumer, fence },
            9 => Command::RebuildConsumer(consumer),
            10 => Command::ResumeConsumer(consumer),
            11 => Command::RemoveConsumer(consumer),
            12 => {
                let (severity, message) = (values::severity(dice), values::remark(dice));
                Command::RecordDiagnostic { follower, severity, index, message }
            }
            13 | 14 => Command::Quarantine { follower, index },
            _ => {
                let known = dice.usually(self.catalog.quarantines.values());
                let (follower, index) =
                    known.map_or((follower, index), |it| (it.follower.clone(), it.index));
                Command::LiftQuarantine { follower, index }
            }
        }
    }

    /// The storage reports a chore done, or now and then one that has since been overtaken.
    fn finish(&mut self) -> Option<Command> {
        let owed = self.catalog.streams.keys().chain(self.catalog.graves.keys());
        let owed = owed.filter_map(|id| Some((id.clone(), self.catalog.work(id)?)));
        let (id, work) = self.dice.usually(owed)?;
        let (mut kind, mut log_ids) = (work.kind, work.log_ids);
        match self.dice.below(16) {
            14 => kind = WorkKind::Create,
            15 => log_ids.truncate(1),
            _ => {}
        }
        Some(Command::Upkeep(UpkeepCommand::Finish { id, kind, log_ids }))
    }

    fn upkeep(&mut self) -> Command {
        Command::Upkeep(match self.dice.one_in(3) {
            false => UpkeepCommand::Fork(values::fork_cause(&mut self.dice)),
            true => UpkeepCommand::RecordRebuild {
                projection: values::name(&mut self.dice),
                version: 1,
                generation: Generation::new(2),
                through: self.head,
                digest: Digest::default(),
            },
        })
    }
}

fn policy_or_none(dice: &mut Dice<'_>) -> Option<Box<Policy>> {
    (!dice.one_in(4)).then(|| Box::new(policy(dice)))
}
