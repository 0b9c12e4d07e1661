//! Generates requests that mostly make sense in the model's current state.

use streambook_model::{
    internal::{CommandInternals, UpkeepCommand, WorkKind, whole_ms},
    *,
};

use super::{choices::Choices, policies::policy, script::Turn, values};
use crate::model::{Catalog, Model, streams::Work};

pub(super) struct RequestGenerator<'a> {
    choices: Choices<'a>,
    tenant: TenantName,
    catalog: &'a Catalog,
    head: LogIndex,
    now: UnixMs,
    has_upkeep: bool,
    is_due_an_upgrade: bool,
    /// The stream of the command before, so that those of one entry often depend on each other.
    last_stream: Option<StreamIdentifier>,
}

impl RequestGenerator<'_> {
    pub(super) fn request(
        mut choices: Choices<'_>,
        model: &Model,
        earlier: &[Turn],
        now: UnixMs,
        has_upkeep: bool,
    ) -> Request {
        let keyed = earlier.iter().filter(|turn| turn.request.idempotency_key.is_some());
        if choices.one_in(12)
            && let Some(retry) = choices.pick_usually(keyed)
        {
            return retry.request.clone();
        }
        let tenant = values::tenant(&mut choices);
        let mut request = Request::new(tenant.clone(), Vec::<Step>::new());
        request.actor = values::name(&mut choices);
        request.reason = (!choices.one_in(8)).then(|| values::free_text(&mut choices));
        request.idempotency_key = choices.maybe(8, values::name);
        request.dry_run = choices.one_in(24);
        let commands = match choices.below(32) {
            0..24 => 1,
            31 => 0,
            _ => 2 + choices.below(3),
        };
        let empty = Catalog::default();
        let catalog = model.catalog(&tenant);
        if catalog.is_none() && !choices.one_in(4) {
            request.steps.push(Command::CreateTenant.into());
        }
        let catalog = catalog.unwrap_or(&empty);
        let head = model.head();
        let mut generator = RequestGenerator {
            choices,
            tenant,
            catalog,
            head,
            now,
            has_upkeep,
            is_due_an_upgrade: has_upkeep && model.format() < Format::LATEST,
            last_stream: None,
        };
        for _ in 0..commands {
            let step = generator.step();
            // A store sends an upgrade, a fork, a setting or a change to a token alone.
            if let Command::Upkeep(
                UpkeepCommand::RaiseFormat(_)
                | UpkeepCommand::Fork(_)
                | UpkeepCommand::SetInlineSecrets { .. }
                | UpkeepCommand::CreateToken { .. }
                | UpkeepCommand::RotateToken { .. }
                | UpkeepCommand::RevokeToken { .. },
            ) = step.command
            {
                request.steps = vec![step];
                break;
            }
            request.steps.push(step);
        }
        request
    }

    fn token_command(&mut self) -> UpkeepCommand {
        let mut token = values::token(&mut self.choices, self.now);
        if let Some(logged) = self.choices.pick_usually(self.catalog.tokens.keys()) {
            token.name = logged.clone();
        }
        let TokenRecord { name, tenant, grant, .. } = token.clone();
        let hash = values::token_hash(&mut self.choices);
        let in_file = self.choices.flip().then(|| token.into());
        match self.choices.below(3) {
            0 => UpkeepCommand::CreateToken { name, tenant, grant, hash },
            1 => {
                let overlap_ms = self.choices.pick(&[0, 1000, 3_600_000]);
                UpkeepCommand::RotateToken { name, hash, overlap_ms, in_file }
            }
            _ => UpkeepCommand::RevokeToken { name, in_file },
        }
    }

    fn step(&mut self) -> Step {
        let expectation = self.choices.below(64);
        let finish = if self.has_upkeep && self.choices.one_in(3) { self.finish() } else { None };
        let command = finish.unwrap_or_else(|| match self.choices.below(48) {
            0..11 => self.stream_command(),
            11..15 => self.namespace_command(),
            15..18 => self.tenant_command(),
            18..23 | 42 | 43 => self.feed_command(),
            44..48 => self.on_call_command(),
            23..32 => self.kv_command(),
            39 | 40 if self.is_due_an_upgrade => {
                Command::Upkeep(UpkeepCommand::RaiseFormat(Format::LATEST))
            }
            37 if self.has_upkeep => Command::Upkeep(self.token_command()),
            38 if self.has_upkeep => {
                Command::Upkeep(UpkeepCommand::SetInlineSecrets { refused: self.choices.flip() })
            }
            41 if self.has_upkeep => self.upkeep(),
            _ => self.consumer_command(),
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
        let choices = &mut self.choices;
        let known = self.catalog.streams.keys().chain(self.catalog.tombstones.keys().take(1));
        (self.last_stream.take().or_else(|| choices.pick_usually(known).cloned()))
            .unwrap_or_else(|| values::identifier(choices))
    }

    fn stream_command(&mut self) -> Command {
        // The number selects an arm of the match below, so a new arm needs a higher bound here.
        let kind = if self.catalog.streams.is_empty() {
            self.choices.pick(&[0, 0, 0, 11])
        } else {
            self.choices.below(14)
        };
        let id = if kind < 3 { values::identifier(&mut self.choices) } else { self.stream() };
        let choices = &mut self.choices;
        match kind {
            0..4 => Command::CreateStream(Box::new(values::new_stream(choices, id))),
            4 | 5 => {
                let target = choices.pick(&[2, 3, 4, 5, 6, 1, 0, u32::MAX]);
                Command::IncreasePartitions { id, target }
            }
            6 | 7 => Command::ReplaceStreamProperties {
                id,
                properties: values::properties(choices),
                source_revision: choices.pick(&[0, 1, 2, 3, u64::MAX]),
            },
            8 | 9 => Command::SetStreamPolicy { id, policy: policy_or_none(choices) },
            12 => Command::SetStreamProtection { id, protected: choices.flip() },
            13 => Command::OverrideStreamProperties { id, properties: values::properties(choices) },
            _ => Command::DropStream { id, purge: choices.flip() },
        }
    }

    fn namespace_command(&mut self) -> Command {
        let choices = &mut self.choices;
        let Some(name) = choices.pick_usually(self.catalog.namespaces.keys()).cloned() else {
            return Command::CreateNamespace(Box::new(values::namespace(choices)));
        };
        let name = choices.maybe(8, values::namespace_name).unwrap_or(name);
        match choices.below(5) {
            0 => Command::SetNamespaceProperties { name, properties: values::properties(choices) },
            1 => {
                let keys = choices.up_to(4, |choices| values::property(choices).0);
                Command::RemoveNamespaceProperties { name, keys }
            }
            2 => Command::SetNamespacePolicy { name, policy: policy_or_none(choices) },
            3 => Command::DropNamespace { name },
            _ => Command::CreateNamespace(Box::new(values::namespace(choices))),
        }
    }

    fn tenant_command(&mut self) -> Command {
        let choices = &mut self.choices;
        match choices.below(16) {
            0..6 => Command::RegisterTableCatalog(values::table_catalog(choices)),
            6..9 => Command::SetDefaultPolicy(policy_or_none(choices)),
            9 | 10 => Command::UnregisterTableCatalog { name: values::catalog_name(choices) },
            11..14 => {
                let TableCatalog { name, connection, properties, .. } =
                    values::table_catalog(choices);
                let key = |choices: &mut Choices<'_>| values::property(choices).0;
                let update = TableCatalogUpdate::new(name)
                    .with_connection(connection)
                    .with_properties(properties)
                    .with_remove_connection(choices.up_to(2, key))
                    .with_remove_properties(choices.up_to(2, key));
                Command::UpdateTableCatalog(Box::new(update))
            }
            14 => Command::CheckRevision(choices.pick(&[self.head, self.head.previous()])),
            _ => Command::CreateTenant,
        }
    }

    fn feed_command(&mut self) -> Command {
        let choices = &mut self.choices;
        let now = self.now;
        let key = |choices: &mut Choices<'_>| {
            let known = if choices.flip() {
                choices.pick_usually(self.catalog.declared.keys())
            } else {
                None
            };
            known.cloned().unwrap_or_else(|| values::feed_key(choices))
        };
        match choices.below(8) {
            0..3 => Command::Declare {
                sync: choices.maybe(3, values::name),
                declarations: choices.up_to(4, |choices| {
                    let key = key(choices);
                    let mut declaration = values::declaration(choices, key, now);
                    let calendar = choices.pick_usually(self.catalog.calendars.keys());
                    declaration.calendar = calendar.filter(|_| choices.flip()).cloned();
                    declaration
                }),
            },
            3..6 => Command::Observe(choices.up_to(4, |choices| {
                let key = key(choices);
                values::observation(choices, key, now)
            })),
            6 => Command::Release {
                binding: choices.maybe(2, values::name),
                keys: choices.up_to(3, key),
            },
            _ => Command::ReleaseBinding(values::name(choices)),
        }
    }

    fn on_call_command(&mut self) -> Command {
        let choices = &mut self.choices;
        let now = self.now;
        let calendar = choices.pick_usually(self.catalog.calendars.keys()).cloned();
        match choices.below(13) {
            12 => Command::AddClosures {
                name: calendar.unwrap_or_else(|| values::name(choices)),
                closed: choices.up_to(2, |it| it.pick(&["1999-12-31", "2000-01-01"]).to_owned()),
            },
            0..3 => Command::SetCalendar(Box::new(values::calendar(choices))),
            3 => Command::RemoveCalendar(calendar.unwrap_or_else(|| values::name(choices))),
            4..7 => {
                let calendar = calendar.or_else(|| choices.maybe(2, values::name));
                let amendment = Box::new(values::amendment(choices, calendar));
                Command::Amend { feeds: values::feed_filter(choices), amendment }
            }
            7 => {
                let known = choices.pick_usually(self.catalog.silences.keys());
                Command::EndSilence(known.copied().unwrap_or_default())
            }
            8 | 9 if self.has_upkeep => {
                let keys = self.catalog.declared.keys().cloned().collect();
                let observed_before = values::near(choices, now).next();
                Command::Upkeep(UpkeepCommand::NoticeLostObservers { keys, observed_before })
            }
            _ => Command::AddSilence {
                feeds: values::feed_filter(choices),
                from: choices.maybe(2, |choices| values::near(choices, now)),
                until: UnixMs::new(now.get() + choices.pick(&[60_000, 86_400_000, 1, 0])),
            },
        }
    }

    fn consumer_command(&mut self) -> Command {
        let choices = &mut self.choices;
        let known = choices.pick_usually(&self.catalog.consumers);
        let consumer: ConsumerId =
            known.map_or_else(|| values::name(choices), |(id, _)| id.clone());
        let record = known.map(|(_, record)| record);
        let fence =
            choices.pick_usually(record.and_then(|it| it.lease.as_ref())).map(|it| it.fence);
        let fence = FenceToken::new(fence.unwrap_or(1));
        let subject = choices.pick_usually(record.and_then(|it| it.subject.clone()));
        let subject = subject.unwrap_or_else(|| values::subject(choices));
        let duration_ms = choices.pick(&[1000, 1000, 1, 1, 60_000, 86_400_000, 86_400_001, 0]);
        let head = self.head.get();
        let index = LogIndex::new(choices.pick(&[head, head, head / 2, 1, 1, 0, head + 1]));
        let follower = values::follower(choices, consumer.clone());
        // A consumer that does not exist mostly acquires a lease, which creates it.
        let kind = if record.is_none() && !choices.one_in(4) { 0 } else { choices.below(16) };
        match kind {
            0..3 => Command::AcquireLease {
                consumer,
                subject,
                owner: values::name(choices),
                duration_ms,
            },
            3..7 => {
                let tenant =
                    choices.maybe(8, values::tenant).unwrap_or_else(|| self.tenant.clone());
                let cursor = values::cursor(choices, tenant, subject, index);
                let receipt = choices.maybe(3, values::receipt);
                Command::checkpoint(consumer, fence, cursor, "1".to_owned(), receipt)
            }
            7 => Command::RenewLease { consumer, fence, duration_ms },
            8 => Command::ReleaseLease { consumer, fence },
            9 => Command::RebuildConsumer(consumer),
            10 => Command::ResumeConsumer(consumer),
            11 => Command::RemoveConsumer(consumer),
            12 => {
                let severity = values::severity(choices);
                let message = values::free_text(choices);
                Command::RecordDiagnostic { follower, severity, index, message }
            }
            13 | 14 => Command::Quarantine { follower, index },
            _ => {
                let known = choices.pick_usually(self.catalog.quarantines.values());
                let (follower, index) =
                    known.map_or((follower, index), |it| (it.follower.clone(), it.index));
                Command::LiftQuarantine { follower, index }
            }
        }
    }

    fn kv_command(&mut self) -> Command {
        let choices = &mut self.choices;
        let (key, value) = values::kv_pair(choices);
        let current = self.catalog.keys.get(&key).map_or(0, |it| it.version.get());
        let version = LogIndex::new(choices.pick(&[current, current, current, 0, current + 1]));
        let if_version = choices.flip().then_some(version);
        let known = choices.pick_usually(self.catalog.key_leases.keys()).copied();
        let fence = known.unwrap_or(FenceToken::new(1));
        // A real store would end a shorter lease by itself, whenever the script's clock jumps.
        let longest = whole_ms(limits::KV_LEASE_TTL_MAX);
        let short = if self.has_upkeep { 1000 } else { longest };
        let ttl_ms = choices.pick(&[short, short, short, short, longest, longest, longest + 1, 0]);
        match choices.below(16) {
            0..7 => {
                let lease = choices.one_in(if known.is_some() { 2 } else { 16 }).then_some(fence);
                Command::KvPut { key, value, if_version, lease }
            }
            7 | 8 => Command::KvDelete { key, if_version },
            9 => Command::KvCheck { key, if_version: version },
            10 => Command::KvGrantLease { ttl_ms },
            11 | 12 => Command::KvAcquire { key, value, ttl_ms },
            13 if choices.flip() => Command::KvKeepAlive(fence),
            13 => Command::KvCheckLease(fence),
            14 if self.has_upkeep => Command::Upkeep(UpkeepCommand::EndLapsedLease(fence)),
            _ => Command::KvRevokeLease(fence),
        }
    }

    /// Reports unfinished work as done. Sometimes it reports other work, as if that had been
    /// overtaken.
    fn finish(&mut self) -> Option<Command> {
        let unfinished = self.catalog.streams.keys().chain(self.catalog.tombstones.keys());
        let unfinished = unfinished.filter_map(|id| Some((id.clone(), self.catalog.work(id)?)));
        let (id, work) = self.choices.pick_usually(unfinished)?;
        let Work { mut kind, mut log_ids, .. } = work;
        match self.choices.below(16) {
            14 => kind = WorkKind::Create,
            15 => log_ids.truncate(1),
            _ => {}
        }
        Some(Command::Upkeep(UpkeepCommand::Finish { id, kind, log_ids }))
    }

    fn upkeep(&mut self) -> Command {
        if !self.choices.one_in(3) {
            return Command::Upkeep(UpkeepCommand::Fork(values::fork_cause(&mut self.choices)));
        }
        Command::Upkeep(UpkeepCommand::RecordRebuild {
            projection: values::name(&mut self.choices),
            version: 1,
            generation: Generation::new(2),
            through: self.head,
            digest: Digest::default(),
        })
    }
}

fn policy_or_none(choices: &mut Choices<'_>) -> Option<Box<Policy>> {
    (!choices.one_in(4)).then(|| Box::new(policy(choices)))
}
