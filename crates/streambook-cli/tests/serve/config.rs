//! `serve --config`, the variables of `serve`, and `--check-config`.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    net::TcpListener,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::{Value, json};

use crate::{
    server_process::ServerProcess,
    support::{Run, Sandbox, assert_has},
};

type Variables<'a> = &'a [(&'a str, &'a str)];

const SECRET: (&str, &str) = ("STREAMBOOK_CLUSTER_SECRET", "hunter2-hunter2-hunter2");
/// The flags in the help of `serve` that are no keys of the file.
const NOT_KEYS: &str =
    "config check-config url tenant reason show-secrets at-index at-time archive";

/// Returns a command that has no variables but these.
fn command(sandbox: &Sandbox, line: &str, variables: Variables<'_>) -> Command {
    let mut command = sandbox.command(line);
    command.env_clear().envs(variables.iter().copied());
    command
}

fn check(sandbox: &Sandbox, flags: &str, variables: Variables<'_>) -> Run {
    command(sandbox, &format!("serve --check-config {flags}"), variables).output().unwrap().into()
}

/// Returns the rows of a successful check, by setting.
#[track_caller]
fn settings(run: Run) -> BTreeMap<String, Value> {
    let rows = run.exits(0).lines().into_iter();
    rows.map(|row| (row["setting"].as_str().unwrap().to_owned(), row)).collect()
}

fn files_under(dir: &Path) -> BTreeSet<PathBuf> {
    let paths = fs::read_dir(dir).unwrap().map(|it| it.unwrap().path());
    let below = |path: &Path| if path.is_dir() { files_under(path) } else { BTreeSet::new() };
    paths.flat_map(|path| below(&path).into_iter().chain([path])).collect()
}

/// Writes `cert.pem` and `key.pem`, for 127.0.0.1.
pub fn write_certificate(sandbox: &Sandbox, dir: &str) {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    sandbox.write(&format!("{dir}/cert.pem"), made.cert.pem());
    sandbox.write(&format!("{dir}/key.pem"), made.signing_key.serialize_pem());
}

/// Returns each flag of the help, with a value that suits its name or its placeholder.
fn flags_with_samples(sandbox: &Sandbox) -> Vec<(String, Value)> {
    let help = sandbox.ok("serve -h").stdout;
    let flags = help.lines().filter_map(|line| line.strip_prefix("      --"));
    let mut samples = Vec::new();
    for mut words in flags.map(str::split_whitespace) {
        let name = words.next().unwrap();
        let sample = match (name, words.next().unwrap_or_default()) {
            _ if NOT_KEYS.split(' ').any(|it| it == name) => continue,
            ("no-create", _) => json!(false),
            ("tls-cert", _) => json!("cert.pem"),
            ("tls-key", _) => json!("key.pem"),
            ("listen", _) => json!("127.0.0.1:1"),
            ("peers", _) => json!("64=127.0.0.1:1"),
            ("log-level", _) => json!("warn"),
            ("log-format", _) => json!("text"),
            (_, "<DURATION>") => json!("1s"),
            (_, "<N>" | "<MIB>" | "<SIZE>") => json!(64),
            (_, placeholder) if placeholder.starts_with('<') => json!(name),
            _ => json!(true),
        };
        samples.push((name.to_owned(), sample));
    }
    samples
}

#[test]
fn every_flag_has_a_key_and_a_variable_and_a_check_writes_nothing() {
    let sandbox = Sandbox::empty();
    write_certificate(&sandbox, ".");
    sandbox.ok("token create someone --token-file token-file");
    sandbox.ok("log keygen signing-key --name example.com/catalog");
    let samples = flags_with_samples(&sandbox);
    assert!(samples.len() >= 31, "{samples:?}");
    let lines = samples.iter().map(|(name, sample)| format!("{name} = {sample}\n"));
    sandbox.write("all.toml", lines.collect::<String>());
    let texts = Vec::from_iter(samples.iter().map(|(name, sample)| {
        let variable = format!("STREAMBOOK_{}", name.to_uppercase().replace('-', "_"));
        (variable, sample.to_string().replace('"', ""))
    }));
    let variables = Vec::from_iter(texts.iter().map(|(a, b)| (&**a, &**b)).chain([SECRET]));
    let before = files_under(&sandbox.path(""));

    let by_key = settings(check(&sandbox, "--config all.toml", &[SECRET]));
    let by_variable = settings(check(&sandbox, "", &variables));
    for (index, ((name, _), (variable, text))) in samples.iter().zip(&texts).enumerate() {
        assert_eq!(
            by_key[name],
            json!({"setting": name, "value": text, "source": "file", "file": "all.toml", "line": index + 1})
        );
        assert_eq!(
            by_variable[name],
            json!({"setting": name, "value": text, "source": "variable", "variable": variable})
        );
        // Kubernetes and Docker make such variables for a service whose name starts with `streambook`.
        assert!(!["_PORT", "_NAME", "_SERVICE_HOST"].iter().any(|it| variable.ends_with(it)));
    }
    assert_eq!(files_under(&sandbox.path("")), before);
    assert!(!format!("{by_key:?}{by_variable:?}").contains(SECRET.1));
    assert_has(&sandbox.ok("serve -h").stdout, "[env: STREAMBOOK_TLS_CERT]");
}

#[test]
fn a_flag_beats_a_variable_which_beats_the_file() {
    let sandbox = Sandbox::empty();
    sandbox.write(
        "a.toml",
        "dir = 'a'\nlock-wait = '1s'\nidle-timeout = '1s'\nwrite-timeout = '1s'\n\
         no-create = true\nlog-level = 'error'\nlocal-reads = false\nmemory-mib = 1_024",
    );
    let variables = [
        ("STREAMBOOK_CONFIG", "a.toml"),
        ("STREAMBOOK_LOCK_WAIT", "not read"),
        ("STREAMBOOK_IDLE_TIMEOUT", "2s"),
        ("STREAMBOOK_WRITE_TIMEOUT", ""),
        ("STREAMBOOK_DIR", ""),
        ("STREAMBOOK_LISTEN", ""),
        ("STREAMBOOK_NO_CREATE", "0"),
        ("STREAMBOOK_LOG", "warn"),
        ("STREAMBOOK_PORT", "tcp://127.0.0.1:1"),
        ("STREAMBOOK_URL", "http://127.0.0.1:1"),
    ];
    let line = "--lock-wait 3s serve --check-config --json --";
    let found = settings(command(&sandbox, line, &variables).output().unwrap().into());
    for (name, value, source) in [
        ("lock-wait", "3s", "flag"),
        ("json", "true", "flag"),
        ("idle-timeout", "2s", "variable"),
        ("no-create", "false", "variable"),
        ("log-level", "warn", "variable"),
        ("write-timeout", "1s", "file"),
        ("dir", "a", "file"),
        ("memory-mib", "1024", "file"),
        ("drain-timeout", "10s", "default"),
        ("listen", "127.0.0.1:7420", "default"),
    ] {
        assert_eq!(json!([found[name]["value"], found[name]["source"]]), json!([value, source]));
    }
    assert_has(&check(&sandbox, "--config a.toml", &[]).exits(2).stderr, "`streambook init`");
}

#[test]
fn a_requirement_is_met_by_any_source_and_a_list_is_replaced_whole() {
    let sandbox = Sandbox::empty();
    write_certificate(&sandbox, ".");
    sandbox.write("a.toml", "dir = 'a'\ntls-key = 'key.pem'\npeers = ['1=a:1', '2=b:1']");
    let flags = "--json --config a.toml --tls-cert cert.pem";
    let variables = [SECRET, ("STREAMBOOK_NODE_ID", "2")];
    assert_eq!(settings(check(&sandbox, flags, &variables))["peers"]["value"], "1=a:1,2=b:1");
    let replaced = check(&sandbox, &format!("{flags} --peers 1=a:1"), &variables).exits(2);
    assert_has(&replaced.stdout, "the peers do not include this node, 2");
}

#[test]
fn a_server_takes_paths_from_the_directory_of_its_file_and_can_be_checked_while_it_runs() {
    let sandbox = Sandbox::empty();
    let text =
        "\u{feff}dir = 'störe'\r\nlisten = '127.0.0.1:0'\r\noffload = 'bucket'\r\njson = true\r\n";
    sandbox.write("etc/a.toml", Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes)));
    sandbox.write("etc/b.toml", text);
    let mut server =
        ServerProcess::spawn(&sandbox, command(&sandbox, "serve --config etc/a.toml", &[]));
    sandbox.ok("--dir etc/störe stream create web/clicks");

    let taken =
        format!("--config etc/b.toml --listen {}", server.url.trim_start_matches("http://"));
    assert_eq!(settings(check(&sandbox, &taken, &[]))["dir"]["value"], "etc/störe");
    server.signal("TERM");
    assert_eq!(server.exit_status(), Some(0));
    assert!(sandbox.path("etc/bucket/forks").is_dir());
}

#[test]
fn a_mistake_names_its_place_and_repeats_no_secret() {
    let sandbox = Sandbox::empty();
    for (line, message) in [
        ("lisen = 'x'", "unknown key \"lisen\"; did you mean `listen`?"),
        ("TLS_CERT = 'x'", "did you mean `tls-cert`?"),
        ("check-config = true", "unknown key"),
        ("[serve]", "no sections"),
        ("dir = 'b'", "duplicate key"),
        ("listen = 127.0.0.1:7420", "not valid TOML"),
        ("no-create = 'yes'", "no-create takes true or false"),
        ("offload = false", "offload takes one path or URL"),
        ("offload = ''", "offload is empty"),
        ("offload = '~/bucket'", "only a shell expands"),
        ("peers = []", "peers is empty"),
        ("memory-mib = 1.5", "a whole number"),
        ("memory-mib = -1", "invalid value for memory-mib"),
        ("idle-timeout = 30", "is not a duration"),
        ("log-format = 'xml'", "json, text"),
        ("keep-local = '1GiB'", "keep-local needs --offload"),
        ("cluster-secret = 'hunter2'", "STREAMBOOK_CLUSTER_SECRET"),
        ("aws_secret_access_key = 'hunter2'", "secrets do not belong"),
        ("offload = 's3://me:hunter2@bucket/prefix'", "offload holds a secret"),
        ("signing-key = 'PRIVATE+KEY+name+hunter2'", "signing-key holds a secret"),
    ] {
        sandbox.write("a.toml", format!("dir = 'a'\n{line}\n"));
        let error = check(&sandbox, "--config a.toml", &[]).exits(2).stderr;
        assert_has(&error, "error: a.toml: line 2: ");
        assert_has(&error, message);
        assert!(!error.contains("hunter2"), "{error}");
    }
    for (variable, value, message) in [
        ("STREAMBOOK_NO_CREATE", "maybe", "STREAMBOOK_NO_CREATE takes true or false"),
        ("STREAMBOOK_LOG", "loud", "STREAMBOOK_LOG: invalid value for log-level"),
        ("STREAMBOOK_TLS_CERT", "a.pem", "STREAMBOOK_TLS_CERT: tls-cert needs --tls-key"),
        ("STREAMBOOK_CONFIG", "missing.toml", "missing.toml: cannot be read"),
    ] {
        let [error] = check(&sandbox, "--dir a --json", &[(variable, value)])
            .exits(2)
            .lines()
            .try_into()
            .unwrap();
        assert_has(error["error"]["message"].as_str().unwrap(), message);
    }
}

#[test]
fn a_check_refuses_what_a_start_refuses() {
    let sandbox = Sandbox::empty();
    write_certificate(&sandbox, ".");
    sandbox.write("junk", "junk");
    sandbox.ok("log keygen signing.key --name example.com/catalog");
    // A start that wrongly passes its checks fails at this port, instead of serving.
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port();
    let (loopback, everywhere) = (format!("127.0.0.1:{port}"), format!("--listen 0.0.0.0:{port}"));
    let before = files_under(&sandbox.path(""));
    for (flags, message) in [
        (&*everywhere, "needs tokens"),
        ("--tls-cert cert.pem --tls-key junk", "private key"),
        ("--token-file junk", "not a list of tokens"),
        ("--token-file missing", "no token file"),
        ("--signing-key junk", "junk"),
        ("--signing-key signing.key --signer-state a/state", "inside the store"),
        ("--max-connections 0", "above 0"),
        ("--memory-mib 1", "8 MiB"),
        ("--offload a/bucket", "inside the store"),
        ("--offload s3://bucket/prefix", "no credentials"),
        ("--data s3://bucket/prefix", "no credentials"),
        ("--node-id 1 --peers 1=127.0.0.1:1,1=127.0.0.1:2", "two peers"),
        ("--node-id 1 --peers 1=127.0.0.1:1 --election-timeout 1ms", "100 ms"),
    ] {
        let variables = [SECRET, ("STREAMBOOK_DIR", "a"), ("STREAMBOOK_LISTEN", &loopback)];
        let checked = check(&sandbox, flags, &variables).exits(2);
        assert_has(&checked.stderr, message);
        let started = command(&sandbox, &format!("serve {flags}"), &variables).output().unwrap();
        assert_eq!(Run::from(started).stderr, checked.stderr);
    }
    let no_secret = check(&sandbox, "--dir a --node-id 1 --peers 1=127.0.0.1:1", &[]).exits(2);
    assert_has(&no_secret.stderr, SECRET.0);
    assert_eq!(files_under(&sandbox.path("")), before);
}
