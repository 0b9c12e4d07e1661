//! Writes a log by hand.

use std::time::Duration;

use streambook_model::{
    Accepted, Command, Entry, Event, Format, Request, Result, TenantName, UnixMs,
    internal::{MemoryState, StorageRequirements},
};

/// Builds a gapless log from commands, which are decided as in a store, and from bare events.
///
/// ```
/// use streambook_model::{Command, NewStream, StreamIdentifier};
/// use streambook_testkit::LogBuilder;
///
/// let id = StreamIdentifier::new("md", "btc");
/// let mut log = LogBuilder::new();
/// log.command(Command::CreateStream(Box::new(NewStream::new(&id))))?;
/// log.command(Command::DropStream { id, purge: false })?;
/// assert_eq!(log.entries().len(), 2);
/// # Ok::<(), streambook_model::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct LogBuilder {
    state: MemoryState,
    entries: Vec<Entry>,
    tenant: TenantName,
    now: UnixMs,
}

impl LogBuilder {
    /// Where the clock starts: 2027-01-15T08:00:00Z.
    pub const START: UnixMs = UnixMs::new(1_800_000_000_000);

    /// An empty log, in which every create, growth and drop is one entry.
    pub fn new() -> Self {
        Self::with_settings(StorageRequirements::default(), Format::LATEST)
    }

    /// Sends later commands and events to this tenant.
    pub fn tenant(&mut self, tenant: TenantName) -> &mut Self {
        self.tenant = tenant;
        self
    }

    /// Moves the clock forward.
    pub fn advance(&mut self, by: Duration) -> &mut Self {
        self.at(self.now.plus(by))
    }

    /// Sets the clock. Commit time still never goes backwards.
    pub fn at(&mut self, now: UnixMs) -> &mut Self {
        self.now = now;
        self
    }

    /// Decides one command, and appends its entry if it has one.
    ///
    /// # Errors
    /// A refusal, which appends nothing.
    pub fn command(&mut self, command: Command) -> Result<Accepted> {
        self.request(Request::new(self.tenant.clone(), [command]))
    }

    /// Decides a request, and appends its entry if it has one.
    ///
    /// # Errors
    /// A refusal, which appends nothing.
    pub fn request(&mut self, request: Request) -> Result<Accepted> {
        let (accepted, entry) = self.state.execute(request, self.now)?;
        self.entries.extend(entry);
        Ok(accepted)
    }

    /// Appends these events without any check, even if no command would produce them.
    pub fn events(&mut self, events: impl IntoIterator<Item = Event>) -> &mut Self {
        let now = self.entries.last().map_or(self.now, |last| last.committed_at.max(self.now));
        let mut entry = Entry::new(self.state.head().next(), now, events.into_iter().collect());
        entry.tenant = self.tenant.clone();
        if self.state.apply(&entry).is_err() {
            // The built-in projections skip what they cannot apply, so that the log can go on.
            let skipped = self.state.apply(&Entry::new(entry.index, now, Vec::new()));
            debug_assert!(skipped.is_ok(), "an entry without events always applies");
        }
        self.entries.push(entry);
        self
    }

    /// The log so far.
    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// The finished log.
    pub fn into_entries(self) -> Vec<Entry> {
        self.entries
    }
}

impl Default for LogBuilder {
    fn default() -> Self {
        Self::new()
    }
}

/// The methods of [`LogBuilder`] that only Streambook's own crates may call.
pub trait LogBuilderInternals {
    /// An empty log of this format, whose streams wait for their storage as `requirements` says.
    fn with_settings(requirements: StorageRequirements, format: Format) -> Self;

    /// The built-in projections at the head of the log.
    fn state(&self) -> &MemoryState;
}

impl LogBuilderInternals for LogBuilder {
    fn with_settings(requirements: StorageRequirements, format: Format) -> Self {
        Self {
            state: MemoryState::new(requirements, format),
            entries: Vec::new(),
            tenant: TenantName::default(),
            now: Self::START,
        }
    }

    fn state(&self) -> &MemoryState {
        &self.state
    }
}
