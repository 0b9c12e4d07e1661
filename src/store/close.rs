//! Closing a store, so that everything accepted is finished and the directory is free.

use streambook_model::{Request, Result};

use super::{Handle, Store};
use crate::{
    Mutation,
    engine::{Engine, closed},
    mutation::reply,
};

impl Store {
    /// Refuses new opens of logs, waits for those that are open, finishes the queued writes, and
    /// releases the directory. Other handles then fail with `closed`. It can be repeated.
    ///
    /// # Errors
    /// `timed_out` after [`close_wait`](crate::Options::close_wait), if a log, writer or reader is
    /// still open. Then nothing is released, and closing can be tried again.
    pub fn close(&self) -> Result<()> {
        let engine = self.engine();
        engine.plane.wait_for_handles(engine.options.close_wait)?;
        shut_down(engine)
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if let Err(error) = shut_down(&self.engine) {
            tracing::warn!(%error, "the store did not close cleanly");
        }
    }
}

fn shut_down(engine: &std::sync::Arc<Engine>) -> Result<()> {
    let wait = engine.options.close_wait;
    // An empty request returns once all before it have, and have handed their storage work on.
    let _ = Mutation::new(engine.clone(), Ok(Request::default()), reply::done).run();
    // What does not finish in time is in the log, and the next open finishes it.
    engine.chores.drain(wait);
    engine.queue.shut(closed());
    let stopped = engine.stop_workers(wait);

    let witnessed = engine.pause_writes().take().map_or(Ok(()), |_| engine.settle_for_good());
    engine.plane.close();
    stopped?;
    engine.customs.iter().for_each(crate::projection::Custom::release);
    engine.withdraw();
    witnessed
}
