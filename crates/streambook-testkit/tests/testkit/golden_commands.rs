//! Logged fingerprints hash commands, so the lines of `commands-1.txt` never change. A new command
//! gets a new line.

use streambook_model::{
    internal::{StepInternals, UpkeepCommand, WorkKind, wire},
    *,
};

use crate::{create, cursor, golden::assert_has_every_tag, id, name};

const GOLDEN: &str = include_str!("commands-1.txt");

fn record_commands() -> Vec<Command> {
    let text = str::to_owned;
    let properties = || Properties::from([("k", "v")]);
    let policy = || Some(Box::new(Policy::for_catalog("lake")));
    let mut stream = NewStream::new(id("btc")).with_properties(properties());
    stream.config.properties = [("c", "1")].into();
    stream.partitioning.config = [(PARTITION_COUNT_KEY, "2")].into();
    stream.schema.properties = [("s", "3")].into();
    stream.materialization = policy().map(|it| *it);
    stream.source_revision = Some(4);
    vec![
        Command::CreateTenant,
        Command::RegisterTableCatalog(TableCatalog::new("lake", TableCatalogType::Delta)),
        Command::UnregisterTableCatalog { name: text("lake") },
        Command::SetDefaultPolicy(policy()),
        Command::CreateNamespace(Box::new("md".into())),
        Command::DropNamespace { name: text("md") },
        Command::SetNamespaceProperties { name: text("md"), properties: properties() },
        Command::RemoveNamespaceProperties { name: text("md"), keys: vec![text("k")] },
        Command::SetNamespacePolicy { name: text("md"), policy: policy() },
        create(stream),
        Command::IncreasePartitions { id: id("btc"), target: 3 },
        Command::ReplaceStreamProperties {
            id: id("btc"),
            properties: properties(),
            source_revision: 4,
        },
        Command::SetStreamPolicy { id: id("btc"), policy: policy() },
        Command::DropStream { id: id("btc"), purge: true },
    ]
}

fn feed_commands() -> Vec<Command> {
    let key = || FeedKey::new("x", "spot", "A", "trades");
    let observation = || Observation::new(key()).with_row_count(2);
    vec![
        Command::Declare { declarations: vec![Declaration::new(key())], sync: Some(name("b")) },
        Command::Release { keys: vec![key()], binding: Some(name("b")) },
        Command::ReleaseBinding(name("b")),
        Command::Observe(vec![observation()]),
        Command::ObserveNow {
            observation: Box::new(observation()),
            first_is_now: false,
            last_is_now: true,
        },
    ]
}

fn follower_and_upkeep_commands() -> Vec<Command> {
    let consumer = || name("c");
    let follower = || Follower::Consumer(consumer());
    let fence = FenceToken::new(5);
    let index = LogIndex::new(6);
    let subject = Family::Streams.into();
    let severity = Severity::Error;
    let software_version = "1.2".to_owned();
    vec![
        Command::AcquireLease { consumer: consumer(), subject, owner: name("o"), duration_ms: 9 },
        Command::RenewLease { consumer: consumer(), fence, duration_ms: 9 },
        Command::ReleaseLease { consumer: consumer(), fence },
        Command::Checkpoint { consumer: consumer(), fence, cursor: cursor(7), software_version },
        Command::RebuildConsumer(consumer()),
        Command::ResumeConsumer(consumer()),
        Command::RemoveConsumer(consumer()),
        Command::RecordDiagnostic { follower: follower(), severity, index, message: "m".into() },
        Command::Quarantine { follower: follower(), index },
        Command::LiftQuarantine { follower: follower(), index },
        Command::Upkeep(UpkeepCommand::Fork(ForkCause::Import)),
    ]
}

fn format_2_commands() -> Vec<Command> {
    let key = || "k".to_owned();
    let value = || b"v".to_vec();
    let fence = FenceToken::new(5);
    let version = LogIndex::new(6);
    vec![
        create(NewStream::new(id("btc")).with_exclusive_logical_name(true)),
        Command::CheckpointWithReceipt {
            consumer: name("c"),
            fence,
            cursor: cursor(7),
            software_version: "1.2".to_owned(),
            receipt: "r".to_owned(),
        },
        Command::KvPut {
            key: key(),
            value: value(),
            if_version: Some(version),
            lease: Some(fence),
        },
        Command::KvDelete { key: key(), if_version: Some(version) },
        Command::KvCheck { key: key(), if_version: version },
        Command::KvGrantLease { ttl_ms: 9 },
        Command::KvAcquire { key: key(), value: value(), ttl_ms: 9 },
        Command::KvKeepAlive(fence),
        Command::KvCheckLease(fence),
        Command::KvRevokeLease(fence),
        Command::Upkeep(UpkeepCommand::RaiseFormat(Format::V2)),
    ]
}

fn on_call_commands() -> Vec<Command> {
    let key = || FeedKey::new("x", "spot", "A", "trades");
    let feeds = || FeedFilter::default().with_symbol("A");
    let calendar = Calendar::new(name("c"), "UTC", ["Mo 01:00-02:00"]).with_closed(["2024-01-01"]);
    let amendment = Amendment::default().with_stale_after_ms(9).with_calendar(None);
    let time = UnixMs::new;
    vec![
        Command::Declare {
            declarations: vec![Declaration::new(key()).with_calendar(name("c"))],
            sync: None,
        },
        Command::Amend { feeds: feeds(), amendment: Box::new(amendment) },
        Command::SetCalendar(Box::new(calendar)),
        Command::RemoveCalendar(name("c")),
        Command::AddSilence { feeds: feeds(), from: Some(time(7)), until: time(9) },
        Command::EndSilence(SilenceId::new(5)),
        Command::AddClosures { name: name("c"), closed: vec!["2024-01-01".to_owned()] },
    ]
}

fn change_commands() -> Vec<Command> {
    let update = TableCatalogUpdate::new("lake")
        .with_connection([("a", "1")])
        .with_properties([("b", "2")])
        .with_remove_connection(["c".to_owned()])
        .with_remove_properties(["d".to_owned()]);
    let naming = TableNaming::new("t").with_replace(Replacement::new(".-", "_"));
    vec![
        Command::CheckRevision(LogIndex::new(7)),
        Command::UpdateTableCatalog(Box::new(update)),
        Command::SetDefaultPolicy(Some(Box::new(Policy::default().with_table_naming(naming)))),
        create(NewStream::new(id("btc")).with_exclusive_logical_name(true).with_protected(true)),
        Command::SetStreamProtection { id: id("btc"), protected: true },
        Command::OverrideStreamProperties { id: id("btc"), properties: [("k", "v")].into() },
        Command::Upkeep(UpkeepCommand::SetInlineSecrets { refused: true }),
    ]
}

fn token_commands() -> Vec<Command> {
    let (hash, grant) = (TokenHash::from_bytes([7; 32]), Grant::Write);
    let token = TokenRecord::new(name("t"), None, grant, UnixMs::new(1), hash);
    let commands = [
        UpkeepCommand::CreateToken { name: name("t"), tenant: Some(name("acme")), grant, hash },
        UpkeepCommand::RotateToken { name: name("t"), hash, overlap_ms: 5, in_file: None },
        UpkeepCommand::RevokeToken { name: name("t"), in_file: Some(token.into()) },
    ];
    commands.map(Command::Upkeep).into()
}

fn background_commands() -> Vec<Command> {
    let finish = |kind| UpkeepCommand::Finish { id: id("btc"), kind, log_ids: vec![LogId::new(9)] };
    let commands = [
        finish(WorkKind::Create),
        finish(WorkKind::Grow),
        finish(WorkKind::Drop),
        finish(WorkKind::Purge),
        UpkeepCommand::RecordRebuild {
            projection: name("p"),
            version: 2,
            generation: Generation::new(3),
            through: LogIndex::new(4),
            digest: Digest::from_bytes([5; 32]),
        },
        UpkeepCommand::EndLapsedLease(FenceToken::new(5)),
        UpkeepCommand::NoticeLostObservers {
            keys: vec![FeedKey::new("x", "spot", "A", "trades")],
            observed_before: UnixMs::new(9),
        },
    ];
    commands.map(Command::Upkeep).into()
}

fn encoded(steps: Vec<Step>) -> Vec<u8> {
    let mut bytes = Vec::new();
    wire::write_request(&Request::new(TenantName::default(), steps), &mut bytes);
    bytes
}

#[test]
fn steps_keep_their_bytes() {
    let commands = [
        record_commands(),
        feed_commands(),
        follower_and_upkeep_commands(),
        format_2_commands(),
        on_call_commands(),
        change_commands(),
        token_commands(),
        background_commands(),
    ]
    .concat();
    let start = encoded(Vec::new()).len();
    let mut actual = String::new();
    for mut step in commands.into_iter().map(Step::from) {
        step.expected_version = step.command.stream().map(|_| MetadataVersion::new(8));
        let kind: String =
            format!("{:?}", step.command).chars().take_while(char::is_ascii_alphabetic).collect();
        actual += &format!("{} {kind}\n", hex::encode(&encoded(vec![step])[start..]));
    }
    assert!(actual == GOLDEN, "the steps are now:\n{actual}");
}

#[test]
fn every_command_has_golden_bytes() {
    let request = encoded(vec![Command::CreateTenant.into()]);
    let start = &request[..request.len() - 2];
    let read = |step: &[u8]| wire::read_requests(&[start, step].concat()).err();
    let steps = GOLDEN.lines().map(|line| hex::decode(line.split_once(' ').unwrap().0).unwrap());
    let steps = Vec::from_iter(steps);
    assert_has_every_tag("Command", &steps, &[], read);
    assert_has_every_tag("UpkeepCommand", &steps, &[0x70], read);
}

#[test]
fn a_pinned_version_stays_pinned_when_it_is_forwarded() {
    let mut step = Step::from(Command::CreateTenant);
    step.pin_to(MetadataVersion::new(2));
    let steps = vec![step, Command::CreateTenant.into()];
    assert_eq!(wire::read_requests(&encoded(steps.clone())).unwrap()[0].steps, steps);
}
