//! The rules of a fence.

use std::thread;

use streambook_model::Error;

use super::{
    Rule,
    expect::{InTime, Outcome, expect_eq},
    test_log::TestLog,
};
use crate::{entry::Offset, storage::Trim};

pub(super) const RULES: &[Rule] = &[
    ("a fence stops writes but not reads", fences),
    ("a log can be fenced before it is provisioned", fences_unprovisioned),
    ("an append lands before a fence or is refused", fences_racing_writers),
];

fn fences(log: &TestLog<'_>) -> Outcome {
    log.fill()?;
    for _ in 0..2 {
        log.fence()?;
        log.expect_fenced()?;
    }
    let trim = log.storage.trim(log.key, Trim::hard(Offset::MAX)).in_time();
    expect_eq("a trim", trim, Err(Error::LogFenced(log.key.log)))?;
    log.save("reader", Some("1")).in_time()?;
    log.expect_cursors(&[("reader", "1")])?;
    if log.can_replace_cursors()? {
        expect_eq("replacing a cursor", log.replace("reader", Some("1"), "2").in_time(), Ok(true))?;
        log.expect_cursors(&[("reader", "2")])?;
    }
    log.expect_stored(&[0, 3, 5])?;
    log.sibling(2).provision()?.fill()
}

fn fences_unprovisioned(log: &TestLog<'_>) -> Outcome {
    let fenced = log.sibling(2);
    let deleted = log.sibling(3);
    log.storage.fence(fenced.key).in_time()?;
    log.storage.delete(deleted.key).in_time()?;
    // A create that lost to a drop may still provision.
    fenced.provision()?.expect_fenced()?;
    deleted.provision()?.expect_fenced()
}

fn fences_racing_writers(log: &TestLog<'_>) -> Outcome {
    race_fence(log, log)
}

/// Appends from several threads through `log`, and fences it through `fencer` meanwhile.
pub(super) fn race_fence(log: &TestLog<'_>, fencer: &TestLog<'_>) -> Outcome {
    let write = || -> Outcome<u64> {
        for acknowledged in 0..200 {
            match log.append(1, "x").in_time() {
                Err(Error::LogFenced(_)) => return Ok(acknowledged),
                outcome => outcome?,
            };
        }
        Ok(200)
    };
    thread::scope(|scope| {
        let writers = [(); 4].map(|()| scope.spawn(write));
        fencer.fill()?;
        fencer.fence()?;
        let end = fencer.state()?.end();
        let mut acknowledged = 6;
        for writer in writers {
            acknowledged += writer.join().map_err(|_| "an append panicked")??;
        }
        expect_eq("acknowledged records", acknowledged, end.get())?;
        expect_eq("the end", log.state()?.end(), end)
    })
}
