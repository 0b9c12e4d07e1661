//! Tells from its metadata whether a file has changed.

use std::{
    fs::Metadata,
    time::{Duration, SystemTime},
};

use serde::{Deserialize, Serialize};

/// The metadata that changes whenever a file does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct FileStamp {
    pub length: u64,
    modified: Duration,
    /// The inode's change time. Unlike `modified`, no program can set it back.
    changed: Duration,
    /// The device and inode numbers, where the system has them.
    pub file_id: Option<(u64, u64)>,
}

impl FileStamp {
    /// The longest tick of a file system that keeps fractions of a second.
    pub const FINE_TICK: Duration = Duration::from_millis(16);
    /// The longest tick of a file system that keeps whole seconds.
    const COARSE_TICK: Duration = Duration::from_secs(2);

    pub fn of(metadata: &Metadata) -> Self {
        let modified = metadata.modified().map(since_1970).unwrap_or_default();
        #[cfg(unix)]
        let (changed, file_id) = {
            use std::os::unix::fs::MetadataExt;
            let nanoseconds = metadata.ctime_nsec().try_into().unwrap_or(0);
            let changed = Duration::new(metadata.ctime().try_into().unwrap_or(0), nanoseconds);
            (changed, Some((metadata.dev(), metadata.ino())))
        };
        #[cfg(not(unix))]
        let (changed, file_id) = (modified, None);
        Self { length: metadata.len(), modified, changed, file_id }
    }

    /// Returns how long it is until any further write would change the stamp.
    ///
    /// File systems keep time in ticks, and a second write within one tick can leave the stamp as
    /// it was. What is read before the tick ends must therefore not be cached.
    pub fn time_until_reliable(&self) -> Duration {
        let tick =
            if self.changed.subsec_nanos() == 0 { Self::COARSE_TICK } else { Self::FINE_TICK };
        self.changed.saturating_add(tick).saturating_sub(since_1970(SystemTime::now())).min(tick)
    }
}

fn since_1970(time: SystemTime) -> Duration {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default()
}
