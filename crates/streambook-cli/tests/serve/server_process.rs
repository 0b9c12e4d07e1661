//! A running `streambook serve`, and a client for it.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader},
    path::PathBuf,
    process::{Child, Command, Stdio},
};

use serde_json::Value;
use ureq::{Agent, Body, http::Response};

use crate::{
    support::Sandbox,
    wait::{TIMEOUT, wait_until},
};

const SERVE: &str = "serve --json --listen 127.0.0.1:0";

/// A running `serve`. Dropping it kills the process.
pub struct ServerProcess {
    child: Child,
    log: PathBuf,
    pub url: String,
}

impl ServerProcess {
    pub fn start(sandbox: &Sandbox, flags: &str) -> Self {
        Self::spawn(sandbox, sandbox.command(&format!("{SERVE} {flags}")))
    }

    /// Starts a server with default options, under the limit that these arguments of `ulimit` set.
    #[cfg(target_os = "linux")]
    pub fn start_limited(sandbox: &Sandbox, limit: &str) -> Self {
        let serve = sandbox.command(SERVE);
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!(r#"ulimit {limit} && exec "$0" "$@""#)]);
        shell.arg(serve.get_program()).args(serve.get_args());
        shell.env("STREAMBOOK_DIR", sandbox.path("store"));
        Self::spawn(sandbox, shell)
    }

    /// Starts another server at the address of this one, which has stopped.
    pub fn restart(self, sandbox: &Sandbox) -> Self {
        let address = self.url.trim_start_matches("http://");
        Self::spawn(sandbox, sandbox.command(&format!("serve --json --listen {address}")))
    }

    /// Runs a `serve` that prints JSON, and returns once it listens.
    pub fn spawn(sandbox: &Sandbox, mut command: Command) -> Self {
        let log = sandbox.path("serve.log");
        command.stdout(Stdio::piped()).stderr(File::create(&log).unwrap());
        let mut server = Self { child: command.spawn().unwrap(), log, url: String::new() };
        let first = BufReader::new(server.child.stdout.take().unwrap()).lines().next();
        let first: Value = serde_json::from_str(&first.unwrap().unwrap()).unwrap();
        server.url = first["url"].as_str().unwrap_or_else(|| panic!("{first}")).to_owned();
        server
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    pub fn open(&self, path: &str, token: Option<&str>) -> Response<Body> {
        let mut request = agent().get(format!("{}{path}", self.url));
        if let Some(token) = token {
            request = request.header("authorization", format!("Bearer {token}"));
        }
        request.call().unwrap()
    }

    pub fn status(&self, path: &str, token: Option<&str>) -> u16 {
        self.open(path, token).status().as_u16()
    }

    pub fn json(&self, path: &str) -> Value {
        serde_json::from_reader(self.open(path, None).into_body().into_reader()).unwrap()
    }

    pub fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.pid());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    pub fn exit_status(&mut self) -> Option<i32> {
        wait_until("the server exits", || self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap().code()
    }
}

impl Drop for ServerProcess {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

pub fn agent() -> Agent {
    let config = Agent::config_builder().http_status_as_error(false).proxy(None);
    config.timeout_global(Some(TIMEOUT)).build().into()
}
