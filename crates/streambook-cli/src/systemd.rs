//! Tells systemd how a service is doing. Without `NOTIFY_SOCKET`, these functions do nothing.

use sd_notify::NotifyState;

use crate::output::printable;

/// Systemd drops a message of more than 4 KiB.
const STATUS_BYTES_MAX: usize = 1024;

/// Ends the service's start, and sets the line that `systemctl status` shows. It may be repeated.
pub fn ready(status: &str) {
    notify(&[NotifyState::Ready, NotifyState::Status(&one_line(status))]);
}

pub fn status(status: &str) {
    notify(&[NotifyState::Status(&one_line(status))]);
}

pub fn stopping() {
    notify(&[NotifyState::Stopping, NotifyState::Status("Stopping")]);
}

/// A line break would start another assignment.
fn one_line(text: &str) -> String {
    let mut line = printable(text);
    line.truncate(line.floor_char_boundary(STATUS_BYTES_MAX));
    line
}

fn notify(states: &[NotifyState<'_>]) {
    if let Err(cause) = sd_notify::notify(states) {
        tracing::warn!(%cause, "could not notify systemd");
    }
}
