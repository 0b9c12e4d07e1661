//! The model crate's decisions, appliers and formats, tested through the testkit, and the testkit.
#![allow(clippy::unwrap_used, reason = "a test's helpers may panic too")]

mod bearer_tokens;
mod consumers;
mod forks;
mod generators;
mod golden;
mod golden_commands;
mod golden_outcomes;
mod laws;
mod limits;
mod model;
mod properties;
mod requests;
mod rows;
mod runs;
mod secrets;
mod seeds;
mod tokens;
mod wire;

use std::{fmt::Debug, str::FromStr};

use proptest::test_runner::{Config, RngSeed};
use streambook_model::{
    internal::{CursorInternals, View},
    *,
};
use streambook_testkit::{LogBuilder, internal::LogBuilderInternals};

/// Returns proptest's configuration. `STREAMBOOK_CASES` sets the number of cases, and
/// `STREAMBOOK_SEED` the seed.
fn config(cases: u32) -> Config {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u32>().unwrap());
    Config {
        cases: number("STREAMBOOK_CASES").unwrap_or(cases),
        rng_seed: RngSeed::Fixed(number("STREAMBOOK_SEED").unwrap_or(0).into()),
        max_shrink_iters: 5000,
        failure_persistence: None,
        ..Config::default()
    }
}

fn name<T: FromStr<Err = Error>>(text: &str) -> T {
    text.parse().unwrap()
}

fn id(name: &str) -> StreamIdentifier {
    StreamIdentifier::new("md", name)
}

fn create(stream: impl Into<NewStream>) -> Command {
    Command::CreateStream(Box::new(stream.into()))
}

fn request(commands: impl IntoIterator<Item = Command>) -> Request {
    let mut request = Request::new(TenantName::default(), commands);
    request.reason = Some("a test".to_owned());
    request
}

fn view<T>(log: &LogBuilder, read: impl FnOnce(View<'_>) -> Result<T>) -> T {
    read(log.state().view(&TenantName::default())).unwrap()
}

#[track_caller]
fn code<T: Debug>(outcome: Result<T>) -> ErrorCode {
    outcome.unwrap_err().code()
}

fn acquire(log: &mut LogBuilder, owner: &str) -> Result<Lease> {
    let accepted = log.command(Command::AcquireLease {
        consumer: name("mirror"),
        subject: Subject::default(),
        owner: name(owner),
        duration_ms: 1000,
    })?;
    let [Reply::Lease(lease)] = &accepted.replies[..] else { panic!("{accepted:?}") };
    Ok(lease.clone())
}

fn cursor(index: u64) -> Cursor {
    let position = Position { index: LogIndex::new(index), hash: ChainHash::from_bytes([3; 32]) };
    Cursor::new(StoreId::from_bytes([2; 16]), TenantName::default(), Subject::default(), position)
}

fn checkpoint(log: &mut LogBuilder, fence: FenceToken, cursor: Cursor) -> Result<Accepted> {
    log.command(Command::Checkpoint {
        consumer: name("mirror"),
        fence,
        cursor,
        software_version: "1.2".to_owned(),
    })
}
