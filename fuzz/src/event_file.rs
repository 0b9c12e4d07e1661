//! Reads the input as a file of events and as a file of declarations, in any format and container.

use std::num::NonZeroUsize;

use streambook_model::{Command, UnixMs};
use streambook_observe::{DeclareOptions, Input, ObserveOptions, observe, read_declarations};
use streambook_testkit::LogBuilder;

/// Whatever a reader accepts, a catalog must accept too.
pub fn check(bytes: &[u8]) -> bool {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    let input = Input::from(file.path());

    let options = ObserveOptions::default()
        .with_exchange("acme")
        .with_market_type("spot")
        .with_datatype("trades")
        .with_observed_at(LogBuilder::START)
        .with_threads(NonZeroUsize::MIN);
    let [strict, lenient] = [false, true].map(|skips| {
        let options = options.clone().with_skip_bad_rows(skips);
        observe(std::slice::from_ref(&input), &options).ok().map(|report| report.observations)
    });
    assert!(
        strict.is_none() || strict == lenient,
        "with no bad row, skipping them changed {strict:?}"
    );
    let declared = read_declarations(&input, &DeclareOptions::default()).ok();
    let declare = declared.map(|it| Command::Declare { declarations: it.declarations, sync: None });

    let commands = Vec::from_iter(lenient.map(Command::Observe).into_iter().chain(declare));
    for command in &commands {
        // The clock is at its maximum, since only the catalog checks whether a time lies too far
        // ahead.
        LogBuilder::new().at(UnixMs::new(u64::MAX)).command(command.clone()).unwrap();
    }
    !commands.is_empty()
}
