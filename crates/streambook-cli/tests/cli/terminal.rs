//! Runs the binary with a pseudo-terminal for its standard input and standard error.

use std::{
    fs::File,
    io::{Read, Write},
    os::fd::OwnedFd,
    process::{Child, Stdio},
};

use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};

use crate::support::{Run, Sandbox};

const PROMPT: &str = "[y/N] ";

pub struct Terminal {
    child: Child,
    controller: File,
    shown: Vec<u8>,
}

impl Terminal {
    pub fn start(sandbox: &Sandbox, line: &str) -> Self {
        Self::start_with(sandbox, line, Stdio::from)
    }

    /// `stderr` is given the terminal, and returns where standard error goes.
    pub fn start_with(sandbox: &Sandbox, line: &str, stderr: fn(OwnedFd) -> Stdio) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let controller = openpt(flags).unwrap();
        unlockpt(&controller).unwrap();
        let device = ioctl_tiocgptpeer(&controller, flags).unwrap();
        let mut command = sandbox.command(line);
        command.stdin(device.try_clone().unwrap()).stderr(stderr(device)).stdout(Stdio::piped());
        Self { child: command.spawn().unwrap(), controller: controller.into(), shown: Vec::new() }
    }

    /// Runs a command to its end, and gives each answer to one question.
    #[track_caller]
    pub fn run(sandbox: &Sandbox, line: &str, answers: &[&str]) -> Run {
        let mut terminal = Self::start(sandbox, line);
        for answer in answers {
            terminal.expect_question();
            terminal.answer(answer);
        }
        terminal.finish()
    }

    #[track_caller]
    pub fn expect_question(&mut self) {
        assert!(self.read_to_question(), "nothing was asked: {}", self.text());
    }

    pub fn answer(&mut self, text: &str) {
        writeln!(self.controller, "{text}").unwrap();
    }

    /// Waits for the end. The run's standard error is all that the terminal showed.
    #[track_caller]
    pub fn finish(mut self) -> Run {
        assert!(!self.read_to_question(), "a question was left open: {}", self.text());
        let stderr = self.text();
        Run { stderr, ..self.child.wait_with_output().unwrap().into() }
    }

    /// Returns false if the process ends first, which makes the read fail.
    fn read_to_question(&mut self) -> bool {
        let mut byte = [0];
        while self.controller.read_exact(&mut byte).is_ok() {
            self.shown.extend(byte);
            if self.shown.ends_with(PROMPT.as_bytes()) {
                return true;
            }
        }
        false
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.shown).into_owned()
    }
}
