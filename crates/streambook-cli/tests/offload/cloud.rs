//! A cloud that misbehaves. Every address that a client is given is that of a mock on loopback.

use std::{
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    process::Command,
    thread,
};

use crossbeam_channel::Receiver;

use crate::support::{Run, Sandbox, assert_has};

const KEYS: [(&str, &str); 3] = [
    ("AWS_ACCESS_KEY_ID", "dummy-access-key"),
    ("AWS_SECRET_ACCESS_KEY", "dummy-secret-key"),
    ("AWS_SESSION_TOKEN", "dummy-session-token"),
];

struct Mock {
    url: String,
    /// The head of each request.
    requests: Receiver<String>,
}

impl Mock {
    /// Refuses each request with a body that repeats it, as S3 does for a wrong signature. If
    /// `is_silent`, it never answers.
    fn start(is_silent: bool) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let (sender, requests) = crossbeam_channel::unbounded();
        thread::spawn(move || {
            let mut open = Vec::new();
            for mut stream in listener.incoming().map(Result::unwrap) {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head = lines.take_while(|it| !it.is_empty()).collect::<Vec<_>>().join("\n");
                let body = format!("<Error><Code>Refused</Code><Message>{head}</Message></Error>");
                let _ = sender.send(head);
                if !is_silent {
                    let length = body.len();
                    let _ = write!(
                        stream,
                        "HTTP/1.1 403 No\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n{body}"
                    );
                }
                open.push(stream);
            }
        });
        Self { url, requests }
    }

    fn command(&self, sandbox: &Sandbox, line: &str) -> Command {
        let mut command = sandbox.command(line);
        command.env_clear().env("STREAMBOOK_DIR", "store");
        command.envs(
            ["AWS_ENDPOINT", "AWS_METADATA_ENDPOINT", "AZURE_ENDPOINT"].map(|it| (it, &self.url)),
        );
        command.envs(["AWS_ALLOW_HTTP", "AZURE_ALLOW_HTTP"].map(|it| (it, "true")));
        command
    }
}

fn run(command: &mut Command) -> Run {
    command.output().unwrap().into()
}

#[test]
fn the_metadata_service_is_asked_only_when_it_is_named() {
    let (sandbox, mock) = (Sandbox::with_store(), Mock::start(false));
    let mut offload = mock.command(&sandbox, "log offload s3://bucket/prefix");
    assert_has(&run(&mut offload).exits(1).stderr, "STREAMBOOK_CLOUD_CREDENTIALS=instance");
    assert!(mock.requests.is_empty());

    run(offload.env("STREAMBOOK_CLOUD_CREDENTIALS", "instance")).exits(3);
    assert_has(&mock.requests.try_recv().unwrap(), "/latest/api/token");
}

#[test]
fn no_credential_reaches_a_message() {
    let (sandbox, mock) = (Sandbox::with_store(), Mock::start(false));
    let azure = [
        ("AZURE_STORAGE_ACCOUNT_NAME", "account"),
        ("AZURE_STORAGE_SAS_KEY", "sv=1&sig=dummy%2Bsignature"),
    ];
    for (url, settings) in [("s3://bucket/prefix", &KEYS[..]), ("az://container/prefix", &azure)] {
        let mut offload = mock.command(&sandbox, &format!("log offload {url}"));
        let refused = run(offload.envs(settings.iter().copied())).exits(3);
        assert_has(&mock.requests.try_iter().last().unwrap(), "dummy");
        assert_has(&refused.stderr, "Refused");
        assert!(!refused.stderr.contains("dummy"), "{refused:?}");
    }
}

#[test]
fn a_bucket_that_never_answers_is_given_up_on() {
    let (sandbox, mock) = (Sandbox::empty(), Mock::start(true));
    let verified = run(mock.command(&sandbox, "verify --archive s3://bucket/prefix").envs(KEYS));
    assert_has(&verified.stdout, "could_not_check");
    assert_has(&verified.exits(3).stdout, "did not answer within 10 s");
}
