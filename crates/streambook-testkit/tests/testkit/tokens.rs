//! Cursors, page tokens and anchors: text that callers hand back.

use streambook_model::{
    internal::{CursorInternals, PageRequest},
    *,
};
use streambook_testkit::{LogBuilder, internal::LogBuilderInternals};

use crate::{acquire, code, create, cursor, id, name, view};

/// Returns every text that differs from `token` in one character, or is truncated or extended.
fn mangled(token: &str) -> Vec<String> {
    let mut all = vec![format!("{token}A"), format!("{token}="), format!(" {token}")];
    for at in 0..token.len() {
        all.push(token[..at].to_owned());
        all.extend(
            ["A", "b", "_", "é"].map(|it| format!("{}{it}{}", &token[..at], &token[at + 1..])),
        );
    }
    all.retain(|text| text != token);
    all
}

fn three_streams() -> (LogBuilder, PageRequest) {
    let mut log = LogBuilder::new();
    for name in ["b", "d", "f"] {
        log.command(create(id(name))).unwrap();
    }
    let first = view(&log, |view| view.streams("md", &PageRequest::first(1)));
    (log, PageRequest::first(9).with_token(first.next_page_token))
}

#[test]
fn a_cursor_survives_as_text_that_is_safe_in_a_url() {
    let last = cursor(u64::MAX);
    let subject = Subject::new(Family::Streams, Scope::Prefix("a/?&\n".to_owned()));
    let cursor =
        Cursor::new(last.store(), name("é/\0"), subject, last.position()).with_partial(Some(0));
    let token = cursor.to_string();
    assert!(token.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_".contains(&it)), "{token}");
    assert_eq!(token.parse(), Ok(cursor));
}

#[test]
fn a_mangled_cursor_or_page_token_is_refused() {
    let cursor = cursor(7).to_string();
    let page = three_streams().1.token.unwrap().to_string();
    for text in mangled(&cursor).iter().chain([&page]) {
        assert_eq!(
            text.parse::<Cursor>(),
            Err(Error::InvalidCursor(CursorFault::Malformed)),
            "{text}"
        );
    }
    for text in mangled(&page).iter().chain([&cursor]) {
        assert_eq!(code(text.parse::<PageToken>()), ErrorCode::InvalidArgument, "{text}");
    }
}

#[test]
fn a_listing_goes_on_after_its_token_whatever_changed_meanwhile() {
    let (mut log, rest) = three_streams();
    for command in
        [Command::DropStream { id: id("b"), purge: false }, create(id("a")), create(id("c"))]
    {
        log.command(command).unwrap();
    }
    let page = view(&log, |view| view.streams("md", &rest));
    assert_eq!(page.items, ["c", "d", "f"].map(id));
    assert_eq!((page.index, page.next_page_token), (LogIndex::new(6), None));
}

#[test]
fn a_page_token_of_another_namespace_tenant_or_prefix_is_refused() {
    let (log, rest) = three_streams();
    let tenant = TenantName::default();
    let other_tenant = name("other");
    let view = log.state().view(&tenant);
    let other = log.state().view(&other_tenant);
    assert_eq!(code(view.streams("m", &rest)), ErrorCode::InvalidArgument);
    assert_eq!(code(view.namespaces(&rest)), ErrorCode::InvalidArgument);
    assert_eq!(code(other.streams("md", &rest)), ErrorCode::InvalidArgument);
    assert_eq!(code(view.streams("md", &rest.with_name_prefix("d"))), ErrorCode::InvalidArgument);
}

#[test]
fn a_page_token_of_another_kind_of_listing_is_refused() {
    let (mut log, of_streams) = three_streams();
    acquire(&mut log, "one").unwrap();
    for name in ["x", "y"] {
        log.command(Command::RegisterTableCatalog(TableCatalog::new(name, TableCatalogType::None)))
            .unwrap();
    }
    let first = view(&log, |view| view.table_catalogs(&PageRequest::first(1)));
    let of_catalogs = PageRequest::first(9).with_token(first.next_page_token);
    let tenant = TenantName::default();
    let view = log.state().view(&tenant);
    assert_eq!(code(view.consumers(&of_catalogs)), ErrorCode::InvalidArgument);
    assert_eq!(code(view.unrecorded_namespaces(&of_streams)), ErrorCode::InvalidArgument);
}

#[test]
fn an_anchor_is_an_index_and_a_whole_hash() {
    let position = cursor(7).position();
    assert_eq!(format!(" {position}\n").parse(), Ok(position));
    for text in ["", "7", "7:", "7:03", &format!("-7:{}", position.hash), &format!("{position}00")]
    {
        assert_eq!(code(text.parse::<Position>()), ErrorCode::InvalidArgument, "{text}");
    }
}

#[test]
fn a_scope_tells_a_namespace_from_those_that_start_like_it() {
    let delivered = |scope| {
        let subject = Subject::new(Family::Tombstones, scope);
        ["a", "ab", "a/b"].map(|namespace| {
            subject.matches(&Event::PurgeFinished {
                identifier: StreamIdentifier::new(namespace, "s"),
            })
        })
    };
    assert_eq!(delivered(Scope::Namespace("a".into())), [true, false, false]);
    assert_eq!(delivered(Scope::Prefix("a/".into())), [true, false, true]);
    assert_eq!(delivered(Scope::Prefix("a/s".into())), [true, false, false]);
    assert_eq!(delivered(Scope::Prefix("a".into())), [true; 3]);
    assert_eq!(delivered(Scope::Prefix("ab".into())), [false, true, false]);
    assert_eq!(delivered(Scope::Prefix("a/b/s".into())), [false, false, true]);
    assert_eq!(delivered(Scope::Prefix("a/s/".into())), [false; 3]);
    assert_eq!(delivered(Scope::Tenant), [true; 3]);
}
