//! The rules of saving and replacing cursors.

use super::{
    Rule,
    expect::{InTime, Outcome, expect_eq},
    test_log::TestLog,
};

pub(super) const RULES: &[Rule] = &[
    ("cursors are saved, listed and removed", keeps_cursors),
    ("a cursor is replaced only if it has the expected bytes", replaces),
    ("cursors are replaced in the order of the calls", replaces_in_order),
];

fn keeps_cursors(log: &TestLog<'_>) -> Outcome {
    for (name, bytes) in [("b", "1"), ("a/é", "2"), ("a", "3"), ("b", "4"), ("c", "5")] {
        log.save(name, Some(bytes)).in_time()?;
    }
    log.save("c", None).in_time()?;
    log.save("c", None).in_time()?;
    log.expect_cursors(&[("a", "3"), ("a/é", "2"), ("b", "4")])
}

fn replaces(log: &TestLog<'_>) -> Outcome {
    if !log.can_replace_cursors()? {
        return Ok(());
    }
    // An empty cursor is not a missing one.
    let steps = [
        (Some(""), "0", false, None),
        (None, "1", true, Some("1")),
        (None, "2", false, Some("1")),
        (Some("11"), "2", false, Some("1")),
        (Some("1"), "", true, Some("")),
        (None, "3", false, Some("")),
        (Some(""), "3", true, Some("3")),
    ];
    for (expected, bytes, is_replaced, after) in steps {
        let found = log.replace("reader", expected, bytes).in_time()?;
        expect_eq(&format!("replacing {expected:?} with {bytes:?}"), found, is_replaced)?;
        log.expect_cursor("reader", after)?;
    }
    log.expect_cursors(&[("reader", "3")])?;
    log.save("reader", None).in_time()?;
    let found = log.replace("reader", Some("3"), "4").in_time()?;
    expect_eq("replacing a removed cursor", found, false)?;
    log.expect_cursors(&[])
}

fn replaces_in_order(log: &TestLog<'_>) -> Outcome {
    if !log.can_replace_cursors()? {
        return Ok(());
    }
    let saved = log.save("reader", Some("0"));
    let mut calls = Vec::new();
    for step in 0..50 {
        let (before, after) = (step.to_string(), (step + 1).to_string());
        calls.push((log.replace("reader", Some(&before), &after), true));
        calls.push((log.replace("reader", Some(&before), "lost"), false));
    }
    for (call, is_replaced) in calls.into_iter().rev() {
        expect_eq("a replacement among many in flight", call.in_time()?, is_replaced)?;
    }
    saved.in_time()?;
    log.expect_cursors(&[("reader", "50")])
}
