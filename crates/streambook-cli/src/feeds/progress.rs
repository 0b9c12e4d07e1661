//! A progress bar for long runs, on a terminal only.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use streambook_observe::Progress;

/// The bar appears only after this long, so a short run shows nothing.
const INITIAL_DELAY: Duration = Duration::from_millis(500);
const TEMPLATE: &str = "{wide_bar} {bytes}/{total_bytes}, {msg} files, {eta} left";

/// Returns a callback that any thread may report to. Dropping it clears the bar.
pub fn bar() -> impl Fn(Progress) + Send + Sync {
    let style =
        ProgressStyle::with_template(TEMPLATE).unwrap_or_else(|_| ProgressStyle::default_bar());
    let bar = ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear);
    move |Progress { files_done, files_total, bytes_done, bytes_total, .. }| {
        if !bar.is_hidden() && bar.elapsed() > INITIAL_DELAY {
            bar.set_length(bytes_total.max(bytes_done));
            bar.set_message(format!("{files_done}/{files_total}"));
            bar.set_position(bytes_done);
        }
    }
}
