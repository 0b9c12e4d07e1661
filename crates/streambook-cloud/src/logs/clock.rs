//! The clock that SlateDB goes by.
//!
//! SlateDB stores its clock's readings, and refuses to write while the clock is behind them. One leader
//! with a wrong clock could so stop all later ones, so a reading is held to the bucket's own time.

use std::{pin::Pin, sync::Arc, time::Duration};

use chrono::{DateTime, Utc};
use slatedb_common::clock::{SystemClock, SystemClockTicker};
use tokio::time::{Instant, sleep};

/// S3 rounds the time of an object down to this.
const RESOLUTION: Duration = Duration::from_secs(1);

/// A clock that is set once, and then never jumps.
#[derive(Debug)]
pub(super) struct BucketClock {
    set_to: DateTime<Utc>,
    set_at: Instant,
}

impl BucketClock {
    /// Takes the machine's time, unless that disagrees with the time at which the bucket `stamped` an
    /// object, whose PUT began at `sent`.
    pub(super) fn new(stamped: DateTime<Utc>, sent: Instant) -> Arc<Self> {
        let set_to = Utc::now().clamp(stamped, stamped + RESOLUTION + sent.elapsed());
        Arc::new(Self { set_to, set_at: Instant::now() })
    }
}

impl SystemClock for BucketClock {
    fn now(&self) -> DateTime<Utc> {
        self.set_to + self.set_at.elapsed()
    }

    fn sleep<'a>(&'a self, duration: Duration) -> Pin<Box<dyn Future<Output = ()> + Send + 'a>> {
        Box::pin(sleep(duration))
    }

    fn ticker(&self, duration: Duration) -> SystemClockTicker<'_> {
        SystemClockTicker::new(self, duration)
    }
}
