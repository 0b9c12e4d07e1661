//! The points between two durable effects, at which crash tests kill the process.

/// Emits the `tracing` event for one point. Without a subscriber for its target, it does nothing.
pub(crate) fn failpoint(step: &'static str) {
    tracing::trace!(target: "streambook::step", step);
}
