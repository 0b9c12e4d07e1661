//! Where the time comes from. Appliers never see a clock: time is stamped before the append.

use std::{
    fmt,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant, SystemTime},
};

use crate::{ids::UnixMs, limits::CLOCK_SKEW_MAX};

/// Tells the time.
pub trait Clock: fmt::Debug + Send + Sync + 'static {
    /// The current time.
    fn now(&self) -> UnixMs;

    /// The time since some fixed moment, by which leases on keys lapse. It should not jump when
    /// the clock is set. By default it follows [`now`](Self::now).
    fn monotonic(&self) -> Duration {
        Duration::from_millis(self.now().get())
    }
}

impl UnixMs {
    /// Whether this is further ahead of `now` than [two correct clocks differ](CLOCK_SKEW_MAX).
    /// Such a time is suspect: it never wins over a plausible one, and never proves that anything
    /// is alive.
    pub fn is_ahead_of(self, now: Self) -> bool {
        self > now.plus(CLOCK_SKEW_MAX)
    }
}

/// The operating system's clock.
#[derive(Clone, Copy, Debug, Default)]
pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> UnixMs {
        UnixMs::default().plus(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default())
    }

    fn monotonic(&self) -> Duration {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        START.elapsed()
    }
}

/// A clock for tests, which moves only when told to. Clones share one time.
#[derive(Clone, Debug)]
pub struct ManualClock(Arc<AtomicU64>);

impl ManualClock {
    /// A clock that stands at `now`.
    pub fn new(now: UnixMs) -> Self {
        Self(Arc::new(AtomicU64::new(now.get())))
    }

    /// Moves the clock forward.
    pub fn advance(&self, by: Duration) {
        self.0.fetch_add(UnixMs::default().plus(by).get(), Ordering::SeqCst);
    }

    /// Moves the clock to any time, even an earlier one.
    pub fn set(&self, now: UnixMs) {
        self.0.store(now.get(), Ordering::SeqCst);
    }
}

impl Clock for ManualClock {
    fn now(&self) -> UnixMs {
        UnixMs::new(self.0.load(Ordering::SeqCst))
    }
}
