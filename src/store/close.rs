//! Closes a store, so that every accepted write is finished and the directory is free.

use streambook_model::Result;

use super::{Handle, Store};
use crate::mutation::Mutation;

impl Store {
    /// Refuses new opens of logs, waits for those that are open, finishes the queued writes, and
    /// releases the directory. Other handles then fail with `closed`. It can be repeated.
    ///
    /// # Errors
    /// `timed_out` after [`close_wait`](crate::Options::close_wait), if a log, writer or reader is
    /// still open. Then nothing is released, and closing can be tried again.
    pub fn close(&self) -> Result<()> {
        self.partition_logs().wait_for_handles(self.engine().options.close_wait)?;
        self.handle.shut_down()
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if let Err(error) = self.shut_down() {
            tracing::warn!(%error, "the store did not close cleanly");
        }
    }
}

impl Handle {
    /// Stops the layers from the top down, since each may still write through the ones beneath it.
    fn shut_down(&self) -> Result<()> {
        // Once this returns, every earlier write has passed its storage work to upkeep.
        let _ = Mutation::empty(&self.engine).run();
        self.upkeep.stop();
        self.signing.stop();
        let stopped = self.engine.stop();
        self.offloader.stop();
        let witnessed = self.engine.pipeline.pause().close();
        self.upkeep.logs.close();
        // A thread that has not stopped may still be reading the files.
        stopped?;
        self.projections.close();
        self.engine.state.close();
        witnessed
    }
}
