//! What a history of several pages costs when no server has the store open.

use std::{fs, process::Command};

use streambook::{Store, StreamIdentifier};

use crate::support::*;

/// One more event than the first page holds.
const EVENTS: u64 = 1001;

/// Returns the lines that a command prints, and the bytes that it reads from files.
fn lines_and_bytes_read(sandbox: &Sandbox, line: &str) -> (u64, u64) {
    // Linux adds the counts of a child that has ended to those of its parent.
    let mut shell = Command::new("sh");
    let command = sandbox.command(line);
    shell.args(["-c", r#""$@" && cat /proc/$$/io >&2"#, "sh"]).arg(command.get_program());
    shell.args(command.get_args()).current_dir(sandbox.path("")).env_clear();
    let run = Run::from(shell.output().unwrap()).exits(0);
    let bytes = run.stderr.lines().find_map(|it| it.strip_prefix("rchar: ")).unwrap();
    (run.lines().len() as u64, bytes.parse().unwrap())
}

#[test]
fn a_history_replays_the_log_once_however_many_pages_it_has() {
    let sandbox = Sandbox::empty();
    let store = Store::open(sandbox.path("store")).unwrap();
    let catalog = store.catalog();
    let [short, long] = ["short", "long"].map(|name| StreamIdentifier::new("md", name));
    catalog.create_stream(&short).run().unwrap();
    catalog.create_stream(&long).run().unwrap();
    let change = |n: u64| catalog.replace_stream_properties(&long, [("n", n.to_string())], n);
    for pending in Vec::from_iter((1..EVENTS).map(|n| change(n).submit())) {
        pending.wait().unwrap();
    }
    // This text does not compress, so that a replay reads far more than either history does.
    for name in ["a", "b", "c", "d"] {
        let text = String::from_iter((0..500_000).map(|_| fastrand::alphanumeric()));
        catalog.create_namespace(name).run().unwrap();
        catalog.set_namespace_properties(name, [("text", text)]).run().unwrap();
    }
    store.close().unwrap();
    sandbox.ok("log export archive");
    sandbox.ok("backup saved");
    fs::remove_dir_all(sandbox.path("store/derived")).unwrap();

    for source in ["--archive archive", "--dir saved", "--dir store"] {
        let [(one, one_page), (all, two_pages)] = [&short, &long].map(|id| {
            lines_and_bytes_read(&sandbox, &format!("--json stream history {id} {source}"))
        });
        assert_eq!((one, all), (1, EVENTS));
        assert!(two_pages < one_page * 3 / 2, "{source}: {two_pages} bytes against {one_page}");
    }
}
