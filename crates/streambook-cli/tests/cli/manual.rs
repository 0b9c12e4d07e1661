//! The help, `completions` and `man`, which need no store.

use std::{fs, process::Command};

use crate::support::{Run, Sandbox, assert_has};

#[test]
fn bash_completes_commands_and_flags() {
    let sandbox = Sandbox::empty();
    sandbox.write("completions", sandbox.ok("completions bash").stdout);
    let complete = r#"source "$0"; COMP_WORDS=(streambook "$@"); COMP_CWORD=$#
        _streambook streambook "${COMP_WORDS[$#]}" "${COMP_WORDS[$#-1]}"; echo "${COMPREPLY[@]}""#;
    for (typed, offered) in [
        ("tom", "tombstone"),
        ("stream tr", "trim"),
        ("table-catalog reg", "register"),
        ("stream drop --pu", "--purge"),
        ("presence --format c", "csv"),
    ] {
        let mut bash = Command::new("bash");
        bash.args(["-c", complete]).arg(sandbox.path("completions")).args(typed.split(' '));
        assert_eq!(Run::from(bash.output().unwrap()).exits(0).stdout.trim(), offered);
    }
}

#[test]
fn every_shell_has_a_script() {
    let sandbox = Sandbox::empty();
    for shell in ["elvish", "fish", "powershell", "zsh"] {
        assert_has(&sandbox.ok(&format!("completions {shell}")).stdout, "idempotency-key");
    }
    assert_eq!(sandbox.one("completions zsh")["text"], sandbox.ok("completions zsh").stdout);
    assert_has(&sandbox.fails("completions dos", 2, "invalid_argument"), "fish");
}

#[test]
fn a_page_is_the_same_printed_or_written_with_the_rest() {
    let sandbox = Sandbox::empty();
    sandbox.ok("man --into share/man1");
    for (words, file, part) in [
        ("", "streambook.1", r"streambook\-presence(1)"),
        ("stream drop", "streambook-stream-drop.1", r"\-\-purge"),
    ] {
        let page = sandbox.ok(&format!("man {words}")).stdout;
        assert_has(&page, part);
        assert_eq!(page, fs::read_to_string(sandbox.path("share/man1").join(file)).unwrap());
    }
    assert_has(&sandbox.fails("man stream melt", 2, "invalid_argument"), "stream melt");
    sandbox.fails("man --into share/man1/streambook.1", 3, "io");
    assert!(!sandbox.path("store").exists());
}

#[test]
fn the_help_groups_the_commands_by_job() {
    let help = Sandbox::empty().ok("--help").stdout;
    let sections: Vec<_> = help.split("\n\n").filter_map(|it| it.split_once(":\n")).collect();
    let heading_of = |command: &str| {
        let lists =
            |entries: &str| entries.lines().any(|it| it.starts_with(&format!("  {command} ")));
        sections.iter().find(|(_, entries)| lists(entries)).map(|(heading, _)| *heading)
    };
    for (command, heading) in [
        ("init", "Get started"),
        ("kv", "Manage streams, tables and keys"),
        ("get", "Find records"),
        ("apply", "Change many records"),
        ("silence", "Monitor feeds"),
        ("consumer", "Follow the log"),
        ("upgrade", "Run a server or a cluster"),
        ("restore", "Audit and recover"),
    ] {
        assert_eq!(heading_of(command), Some(heading), "{help}");
    }
    assert_has(&help, "--tenant <NAME>");
    assert_has(&help, "Exit status");
}
