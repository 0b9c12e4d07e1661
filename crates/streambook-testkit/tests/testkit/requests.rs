//! What holds for a request as a whole: atomicity, idempotency keys, dry runs and warnings.

use std::time::Duration;

use streambook_model::{internal::PageRequest, limits::IDEMPOTENCY_WINDOW, *};
use streambook_testkit::{LogBuilder, internal::LogBuilderInternals};

use crate::{code, create, id, name, request, view};

fn keyed(commands: impl IntoIterator<Item = Command>) -> Request {
    let mut request = request(commands);
    request.idempotency_key = Some(name("k"));
    request
}

#[test]
fn a_key_is_remembered_through_the_last_millisecond_of_its_window() {
    let mut log = LogBuilder::new();
    let first = log.request(keyed([create(id("btc"))])).unwrap();
    log.advance(IDEMPOTENCY_WINDOW);
    let retry = log.request(keyed([create(id("btc"))])).unwrap();
    assert_eq!((retry.index, retry.replies, retry.repeated), (first.index, first.replies, true));
    assert_eq!(code(log.request(keyed([create(id("eth"))]))), ErrorCode::IdempotencyConflict);

    log.advance(Duration::from_millis(1));
    assert_eq!(code(log.request(keyed([create(id("btc"))]))), ErrorCode::AlreadyExists);
    assert!(!log.request(keyed([create(id("eth"))])).unwrap().repeated);
}

#[test]
fn expired_keys_do_not_pile_up() {
    let rows_after = |days: usize| {
        let mut log = LogBuilder::new();
        for day in 0..days {
            let mut request = request([Command::SetDefaultPolicy(None)]);
            request.idempotency_key = Some(name(&day.to_string()));
            log.advance(IDEMPOTENCY_WINDOW).request(request).unwrap();
        }
        let mut rows = 0;
        let mut count = |_: &[u8], _: &[u8]| {
            rows += 1;
            Ok(std::ops::ControlFlow::Continue(()))
        };
        log.state().rows(BuiltIn::Bookkeeping).scan(&KeyRange::all(), &mut count).unwrap();
        rows
    };
    assert_eq!(rows_after(50), rows_after(5));
}

#[test]
fn a_request_without_commands_logs_nothing_for_a_tenant_that_does_not_exist() {
    let mut log = LogBuilder::new();
    let mut empty = keyed([]);
    empty.tenant = name("ghost");
    assert_eq!(code(log.request(empty)), ErrorCode::NoSuchTenant);
    assert_eq!(log.entries(), []);
}

#[test]
fn two_diagnostics_of_one_follower_in_one_entry_are_both_listed() {
    let report = |message: &str| Command::RecordDiagnostic {
        follower: Follower::Projection(name("mine")),
        severity: Severity::Warning,
        index: LogIndex::new(1),
        message: message.to_owned(),
    };
    let mut log = LogBuilder::new();
    log.request(request([report("first"), report("second")])).unwrap();
    let listed = view(&log, |view| view.diagnostics(&PageRequest::first(9))).items;
    assert_eq!(Vec::from_iter(listed.iter().map(|it| &it.message)), ["first", "second"]);
}

#[test]
fn a_field_that_resolution_will_not_use_is_stored_with_a_warning() {
    let naming = TableNaming::new("${stream.Name}");
    let policy = Policy::default().with_enabled(false).with_table_naming(naming);
    let unknown = Warning::UnknownVariable("stream.Name".to_owned());
    let ignored = |field: &str, layer| Warning::IgnoredField { field: field.into(), layer };

    let mut log = LogBuilder::new();
    let namespace = Namespace::new("md").with_materialization(policy.clone());
    let accepted = log.command(Command::CreateNamespace(Box::new(namespace))).unwrap();
    assert_eq!(accepted.warnings, [ignored("enabled: false", Layer::Namespace), unknown.clone()]);
    let stream = NewStream::new(id("btc")).with_materialization(policy.clone());
    let accepted = log.command(create(stream)).unwrap();
    assert_eq!(accepted.warnings, [ignored("table_naming", Layer::Stream), unknown]);
    assert_eq!(view(&log, |view| view.load_stream(&id("btc"))).materialization, Some(policy));
}

#[test]
fn a_new_logical_name_is_a_warning() {
    let mut log = LogBuilder::new();
    log.command(create(id("btc"))).unwrap();
    let properties = [(KAFKA_TOPIC_PROPERTY, "xbt")].into();
    let replace =
        Command::ReplaceStreamProperties { id: id("btc"), properties, source_revision: 0 };
    let changed = Warning::LogicalNameChanged { from: "btc".to_owned(), to: "xbt".to_owned() };
    assert_eq!(log.command(replace).unwrap().warnings, [changed]);
}
