//! A line on the terminal that shows how far long-running work has got.

use std::{
    io::{self, IsTerminal},
    sync::Arc,
    thread,
    time::Duration,
};

use indicatif::{HumanBytes, HumanCount, ProgressBar, ProgressFinish, ProgressStyle};
use parking_lot::Mutex;
use streambook::{Activity, Progress, ProgressMonitor};
use streambook_client::Client;
use streambook_operations::GetProgress;

use super::human;

/// Work that takes less than this shows nothing.
const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// Shows the work of this process, or of the server that does it. Clones share the line.
#[derive(Clone, Debug, Default)]
pub struct ProgressLine {
    pub monitor: ProgressMonitor,
    state: Arc<Mutex<State>>,
}

#[derive(Debug, Default)]
struct State {
    server: Option<Client>,
    /// Dropping the bar clears it.
    bar: Option<ProgressBar>,
}

impl ProgressLine {
    /// Starts to show work, if standard error is a terminal.
    pub fn start(&self) {
        if io::stderr().is_terminal() {
            let line = self.clone();
            thread::spawn(move || {
                loop {
                    thread::sleep(POLL_INTERVAL);
                    line.refresh();
                }
            });
        }
    }

    /// Also shows what runs on the server behind `client`, until something is printed.
    pub fn follow(&self, client: &Client) {
        self.state.lock().server = Some(client.clone()).filter(|it| !it.is_direct());
    }

    /// Makes room for other output.
    pub fn clear(&self) {
        *self.state.lock() = State::default();
    }

    fn refresh(&self) {
        let server = self.state.lock().server.clone();
        let server = server.map(|it| it.with(|common| *common = Default::default()));
        // A caller who may not ask the server sees no progress, and still gets the answer.
        let remote = server.and_then(|it| it.run(GetProgress {}).ok());
        let mut state = self.state.lock();
        let running =
            remote.filter(|_| state.server.is_some()).unwrap_or_else(|| self.monitor.running());
        let Some(progress) = running.first() else {
            state.bar = None;
            return;
        };
        let bar = state.bar.get_or_insert_with(|| {
            let style = ProgressStyle::with_template("{msg} {wide_bar}");
            let style = style.unwrap_or_else(|_| ProgressStyle::default_bar());
            ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear)
        });
        bar.set_length(progress.total);
        bar.set_position(progress.done);
        bar.set_message(describe(progress));
    }
}

fn describe(&Progress { activity, done, total, per_second, left_ms, .. }: &Progress) -> String {
    let [done, total, rate] = [done, total, per_second].map(|it| match activity {
        Activity::CopyPayloads => HumanBytes(it).to_string(),
        _ => HumanCount(it).to_string(),
    });
    let left = left_ms.map(|it| format!(", {} left", human::duration(it.next_multiple_of(1000))));
    format!("{activity}: {done} of {total}, {rate} a second{}", left.unwrap_or_default())
}
