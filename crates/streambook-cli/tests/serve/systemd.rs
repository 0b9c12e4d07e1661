//! What the server and the observer tell systemd, on a socket of the test's own.

use std::{net::TcpListener, os::unix::net::UnixDatagram, process::Command};

use crate::{
    members::{self, Process},
    proxy::Proxy,
    server_process::{ServerProcess, agent},
    support::{Running, Sandbox, assert_has},
    wait::TIMEOUT,
};

struct Manager(UnixDatagram);

impl Manager {
    /// Returns a socket to which `command` will report.
    fn of(command: &mut Command, sandbox: &Sandbox) -> Self {
        let socket = UnixDatagram::bind(sandbox.path("notify")).unwrap();
        socket.set_read_timeout(Some(TIMEOUT)).unwrap();
        command.env("NOTIFY_SOCKET", sandbox.path("notify"));
        Self(socket)
    }

    fn next(&self) -> String {
        let mut message = [0; 4096];
        let length = self.0.recv(&mut message).unwrap();
        String::from_utf8(message[..length].to_vec()).unwrap()
    }

    /// Skips messages until one has `part`.
    fn wait_for(&self, part: &str) {
        while !self.next().contains(part) {}
    }
}

#[test]
fn a_server_is_ready_once_it_answers_and_says_when_it_stops() {
    let sandbox = Sandbox::empty();
    let mut serve = sandbox.command("serve --json --listen 127.0.0.1:0");
    let manager = Manager::of(&mut serve, &sandbox);
    let mut server = ServerProcess::spawn(&sandbox, serve);
    assert_eq!(manager.next(), format!("READY=1\nSTATUS=Serving {}\n", server.url));
    assert!(sandbox.path("store/socket").exists());
    assert_eq!(server.status("/readyz", None), 200);
    server.signal("TERM");
    assert_has(&manager.next(), "STOPPING=1\n");
    assert_eq!(server.exit_status(), Some(0));
}

#[test]
fn a_check_and_a_failed_start_are_never_ready() {
    let sandbox = Sandbox::empty();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut serve = sandbox.command(&format!("serve --listen {}", taken.local_addr().unwrap()));
    let manager = Manager::of(&mut serve, &sandbox);
    assert!(!serve.output().unwrap().status.success());
    assert!(serve.arg("--check-config").output().unwrap().status.success());
    manager.0.set_nonblocking(true).unwrap();
    assert!(manager.0.recv(&mut [0; 1]).is_err());
}

#[test]
fn the_first_member_is_ready_while_it_waits_for_its_peers() {
    let sandbox = Sandbox::empty();
    let [one, two] = [Proxy::new(), Proxy::new()];
    let flags = format!("--listen 127.0.0.1:0 --peers 1={},2={}", one.address, two.address);
    let mut serve = members::serve(&sandbox, 1, "1", &flags);
    let manager = Manager::of(&mut serve, &sandbox);
    let first = Process::spawn(serve).unwrap();
    assert_has(&manager.next(), "READY=1\nSTATUS=Waiting for ");
    assert_eq!(agent().get(format!("{}/readyz", first.url)).call().unwrap().status(), 503);

    let second = Process::start(&sandbox, 2, &flags);
    one.forward_to(first.url.strip_prefix("http://"));
    two.forward_to(second.url.strip_prefix("http://"));
    manager.wait_for(&format!("STATUS=Serving {} as member 1\n", first.url));
}

#[test]
fn an_observer_is_ready_before_its_first_round_and_reports_each() {
    let sandbox = Sandbox::with_store();
    let mut observe = sandbox.command(
        "observe 'a\nREADY=1.csv' --exchange x --market-type spot --symbol A --datatype trades --every 200ms",
    );
    let manager = Manager::of(&mut observe, &sandbox);
    let running = Running::start(observe);
    assert_eq!(manager.next(), "READY=1\nSTATUS=In the first round\n");
    let failed = manager.next();
    assert_has(&failed, "STATUS=The last round failed: ");
    assert_eq!(failed.lines().count(), 1, "{failed}");

    sandbox.write("a\nREADY=1.csv", "timestamp\n1710496800000\n");
    manager.wait_for("STATUS=Observed 1 feed in 1 file");
    assert_eq!(running.signal("TERM"), Some(0));
    manager.wait_for("STOPPING=1\n");
}
