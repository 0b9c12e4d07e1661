//! Bearer tokens in the log.

use std::time::Duration;

use streambook_model::{
    internal::{StorageRequirements, UpkeepCommand},
    limits::{TOKEN_OLD_SECRETS_MAX, TOKEN_OVERLAP_MAX, TOKENS_MAX},
    *,
};
use streambook_testkit::{LogBuilder, internal::LogBuilderInternals};

use crate::{code, name, view};

const HOUR: Duration = Duration::from_hours(1);

fn hash(secret: &str) -> TokenHash {
    TokenHash::of(secret.as_bytes())
}

fn record(token: &str, secret: &str) -> TokenRecord {
    TokenRecord::new(name(token), None, Grant::Read, LogBuilder::START, hash(secret))
}

fn create(token: &str, secret: &str) -> Command {
    let TokenRecord { name, tenant, grant, hash, .. } = record(token, secret);
    Command::Upkeep(UpkeepCommand::CreateToken { name, tenant, grant, hash })
}

fn rotate(secret: &str, overlap: Duration, in_file: Option<&str>) -> Command {
    Command::Upkeep(UpkeepCommand::RotateToken {
        name: name("t"),
        hash: hash(secret),
        overlap_ms: overlap.as_millis().try_into().unwrap(),
        in_file: in_file.map(|secret| record("t", secret).into()),
    })
}

fn revoke(token: &str, in_file: Option<&str>) -> Command {
    let in_file = in_file.map(|secret| record(token, secret).into());
    Command::Upkeep(UpkeepCommand::RevokeToken { name: name(token), in_file })
}

/// Returns those of the secrets `a` to `d` that the token `t` accepts at this time.
fn accepted(log: &LogBuilder, now: UnixMs) -> String {
    let token = view(log, |view| view.token(&name("t"))).unwrap();
    ["a", "b", "c", "d"].into_iter().filter(|it| token.accepts(hash(it), now)).collect()
}

#[test]
fn a_rotation_shortens_the_life_of_earlier_secrets_and_never_extends_it() {
    let start = LogBuilder::START;
    let mut log = LogBuilder::new();
    log.command(create("t", "a")).unwrap();
    log.at(start).command(rotate("b", HOUR, None)).unwrap();
    log.at(start).command(rotate("c", 2 * HOUR, None)).unwrap();
    let times = [0, 1, 2].map(|hours| start.plus(hours * HOUR));
    assert_eq!(times.map(|now| accepted(&log, now)), ["abc", "bc", "c"]);

    log.command(rotate("d", Duration::ZERO, None)).unwrap();
    assert_eq!(accepted(&log, UnixMs::new(0)), "d");
}

#[test]
fn a_rotated_token_of_a_file_moves_into_the_log() {
    let mut log = LogBuilder::new();
    log.command(rotate("b", HOUR, Some("a"))).unwrap();
    assert_eq!(accepted(&log, LogBuilder::START), "ab");
    assert_eq!(view(&log, |view| view.tokens()).revoked_in_files, [hash("a")].into());

    // Another member's file still lists the first secret. A third file has a token of its own.
    log.command(rotate("c", Duration::ZERO, Some("a"))).unwrap();
    assert_eq!(code(log.command(rotate("d", HOUR, Some("x")))), ErrorCode::InvalidArgument);
    log.command(revoke("t", Some("x"))).unwrap();
    let tokens = view(&log, |view| view.tokens());
    assert!(tokens.is_in_use && tokens.records.is_empty());
    assert_eq!(tokens.revoked_in_files, [hash("a"), hash("x")].into());
    assert_eq!(code(log.command(revoke("t", Some("x")))), ErrorCode::InvalidArgument);
}

#[test]
fn the_limits_hold_and_a_revocation_makes_room() {
    let mut log = LogBuilder::new();
    let tokens = (1..TOKENS_MAX).map(|at| record(&at.to_string(), "x").into());
    log.events(tokens.map(|token| Event::TokenCreated { token }));
    log.command(create("t", "a")).unwrap();
    assert_eq!(code(log.command(create("more", "b"))), ErrorCode::LimitExceeded);
    log.command(revoke("1", None)).unwrap();
    log.command(create("more", "b")).unwrap();

    let too_long = rotate("b", TOKEN_OVERLAP_MAX + HOUR, None);
    assert_eq!(code(log.command(too_long)), ErrorCode::LimitExceeded);
    for at in 0..TOKEN_OLD_SECRETS_MAX {
        log.command(rotate(&at.to_string(), HOUR, None)).unwrap();
    }
    assert_eq!(code(log.command(rotate("b", HOUR, None))), ErrorCode::LimitExceeded);
    log.command(rotate("b", Duration::ZERO, None)).unwrap();
}

#[test]
fn format_1_has_no_place_for_tokens() {
    let mut log = LogBuilder::with_settings(StorageRequirements::default(), Format::V1);
    for command in [create("t", "a"), rotate("b", HOUR, Some("a")), revoke("t", Some("a"))] {
        assert_eq!(code(log.command(command)), ErrorCode::UpgradeRequired);
    }
}
