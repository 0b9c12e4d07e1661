//! A wrapper that fails or pauses chosen calls, for testing recovery.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::{Duration, Instant},
};

use bytes::Bytes;
use event_listener::Event;
use parking_lot::Mutex;
use streambook_model::{Error, LogId, UnixMs};
use streambook_sync::wait_until_async;

use crate::{
    call::Call,
    condition::Condition,
    entry::{Entry, EntryHeader, NewEntry, Offset},
    storage::{
        Capabilities, LogKey, LogState, LogStorage, MemoryLogStorage, ReadRequest, SingleWriter,
        Trim,
    },
};

const RECORDED_CALLS_MAX: usize = 100_000;

/// Wraps a storage, records its calls, and fails or pauses chosen ones.
///
/// Clones share their faults and their record. The default wraps a [`MemoryLogStorage`].
///
/// ```
/// use streambook_data::{Fault, FaultyLogStorage, StorageOp};
///
/// let storage = FaultyLogStorage::default().with_provisioning();
/// // The second log is provisioned, but the caller is told that it failed.
/// storage.fail(Fault::on(StorageOp::Provision).skip(1).after_effect());
/// ```
#[derive(Clone, Debug)]
pub struct FaultyLogStorage {
    inner: Arc<dyn LogStorage>,
    capabilities: Capabilities,
    plan: Arc<Mutex<FaultPlan>>,
}

/// A method of [`LogStorage`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant is the method of that name")]
pub enum StorageOp {
    Provision,
    State,
    Append,
    Read,
    Header,
    Trim,
    Fence,
    Delete,
    LoadCursor,
    ListCursors,
    SaveCursor,
}

/// A call that a [`FaultyLogStorage`] received, whatever came of it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RecordedCall {
    /// The method.
    pub op: StorageOp,
    /// The log.
    pub log: LogKey,
    /// The label, if the call was to provision.
    pub label: Option<String>,
}

/// Chooses the calls to fail or pause.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Fault {
    op: StorageOp,
    log: Option<LogId>,
    skip: u64,
    times: u64,
    after_effect: bool,
}

impl Fault {
    /// The next call of `op` on any log, once, before it takes effect.
    pub fn on(op: StorageOp) -> Self {
        Self { op, log: None, skip: 0, times: 1, after_effect: false }
    }

    /// Only calls on this log.
    pub fn for_log(self, log: LogId) -> Self {
        Self { log: Some(log), ..self }
    }

    /// Lets this many matching calls through first.
    pub fn skip(self, calls: u64) -> Self {
        Self { skip: calls, ..self }
    }

    /// Affects this many calls.
    pub fn times(self, calls: u64) -> Self {
        Self { times: calls, ..self }
    }

    /// Affects calls until the faults are [cleared](FaultyLogStorage::clear_faults), so retries
    /// fail too.
    pub fn always(self) -> Self {
        self.times(u64::MAX)
    }

    /// Applies after the call has taken effect, like a reply that is lost or late.
    pub fn after_effect(self) -> Self {
        Self { after_effect: true, ..self }
    }

    /// Counts a call, and returns whether the fault applies to it.
    fn trigger(&mut self, call: &RecordedCall) -> bool {
        if self.op != call.op || self.log.is_some_and(|log| log != call.log.log) {
            return false;
        }
        let is_triggered = self.skip == 0 && self.times > 0;
        self.skip = self.skip.saturating_sub(1);
        if is_triggered {
            self.times -= 1;
        }
        is_triggered
    }
}

/// Holds calls back until it is resumed or dropped.
#[derive(Debug)]
#[must_use = "dropping a pause resumes its calls"]
pub struct Pause(Arc<Gate>);

impl Pause {
    /// Completes once a call is being held, or with [`Error::TimedOut`].
    pub fn reached(&self, timeout: Duration) -> Call<()> {
        let gate = Arc::clone(&self.0);
        let started = Instant::now();
        Call::new(async move {
            let timeout = timeout.saturating_sub(started.elapsed());
            if wait_until_async(&gate.changed, timeout, || Ok(gate.reached.load(SeqCst))).await? {
                return Ok(());
            }
            Err(Error::TimedOut("a call to reach the pause".to_owned()))
        })
    }

    /// Lets the held calls go on, and holds no more.
    pub fn resume(self) {}
}

impl Drop for Pause {
    fn drop(&mut self) {
        self.0.open.store(true, SeqCst);
        self.0.changed.notify(usize::MAX);
    }
}

#[derive(Debug, Default)]
struct Gate {
    reached: AtomicBool,
    open: AtomicBool,
    changed: Event,
}

impl Gate {
    async fn wait(&self) {
        self.reached.store(true, SeqCst);
        self.changed.notify(usize::MAX);
        loop {
            let changed = self.changed.listen();
            if self.open.load(SeqCst) {
                return;
            }
            changed.await;
        }
    }
}

#[derive(Clone, Debug)]
enum Action {
    Fail,
    Hold(Arc<Gate>),
}

#[derive(Debug, Default)]
struct FaultPlan {
    faults: Vec<(Fault, Action)>,
    calls: VecDeque<RecordedCall>,
}

impl FaultPlan {
    /// Records a call, and returns the first fault that applies to it.
    fn record(&mut self, call: RecordedCall) -> Option<(Fault, Action)> {
        self.faults.retain(|(fault, action)| {
            fault.times > 0 && !matches!(action, Action::Hold(gate) if gate.open.load(SeqCst))
        });
        let mut triggered = None;
        for (fault, action) in &mut self.faults {
            if fault.trigger(&call) {
                triggered = Some((*fault, action.clone()));
                break;
            }
        }
        if self.calls.len() == RECORDED_CALLS_MAX {
            self.calls.pop_front();
        }
        self.calls.push_back(call);
        triggered
    }
}

impl FaultyLogStorage {
    /// Wraps `inner`, with no fault yet.
    pub fn new(inner: Arc<dyn LogStorage>) -> Self {
        Self { capabilities: inner.capabilities(), inner, plan: Arc::default() }
    }

    /// Wraps another storage, as each member of a cluster needs its own. The two wrappers share their
    /// faults and their record, and claim the same about provisioning and fencing.
    #[must_use]
    pub fn around(&self, inner: Arc<dyn LogStorage>) -> Self {
        let mut capabilities = inner.capabilities();
        capabilities.needs_provisioning |= self.capabilities.needs_provisioning;
        capabilities.durable_fencing &= self.capabilities.durable_fencing;
        Self { inner, capabilities, plan: Arc::clone(&self.plan) }
    }

    /// Claims to be storage whose logs need provisioning.
    #[must_use]
    pub fn with_provisioning(mut self) -> Self {
        self.capabilities.needs_provisioning = true;
        self
    }

    /// Claims to be storage that cannot fence durably.
    #[must_use]
    pub fn without_fencing(mut self) -> Self {
        self.capabilities.durable_fencing = false;
        self
    }

    /// Makes the chosen calls fail with [`Error::Io`].
    pub fn fail(&self, fault: Fault) {
        self.plan.lock().faults.push((fault, Action::Fail));
    }

    /// Holds the chosen calls. Other calls overtake them.
    pub fn pause(&self, fault: Fault) -> Pause {
        let gate = Arc::<Gate>::default();
        self.plan.lock().faults.push((fault, Action::Hold(Arc::clone(&gate))));
        Pause(gate)
    }

    /// Affects no more calls. Those that a [`Pause`] already holds stay held.
    pub fn clear_faults(&self) {
        self.plan.lock().faults.clear();
    }

    /// The last 100,000 calls, oldest first.
    pub fn calls(&self) -> Vec<RecordedCall> {
        self.plan.lock().calls.iter().cloned().collect()
    }

    /// The log of each recorded call of `op`, oldest first.
    pub fn calls_of(&self, op: StorageOp) -> Vec<LogId> {
        let plan = self.plan.lock();
        plan.calls.iter().filter(|call| call.op == op).map(|call| call.log.log).collect()
    }

    fn forward<T: Send + 'static>(
        &self,
        op: StorageOp,
        log: LogKey,
        effect: impl FnOnce(&dyn LogStorage) -> Call<T> + Send + 'static,
    ) -> Call<T> {
        self.intercept(RecordedCall { op, log, label: None }, effect)
    }

    fn intercept<T: Send + 'static>(
        &self,
        call: RecordedCall,
        effect: impl FnOnce(&dyn LogStorage) -> Call<T> + Send + 'static,
    ) -> Call<T> {
        let log = call.log.log;
        let triggered = self.plan.lock().record(call);
        let Some((fault, action)) = triggered else { return effect(&*self.inner) };
        let injected = async move {
            let Action::Hold(gate) = action else {
                let action = format!("complete {:?} on log {log}", fault.op);
                return Err(Error::io(action, "injected fault"));
            };
            gate.wait().await;
            Ok(())
        };
        if fault.after_effect {
            let call = effect(&*self.inner);
            return Call::new(async move {
                let result = call.await;
                injected.await.and(result)
            });
        }
        let inner = Arc::clone(&self.inner);
        Call::new(async move {
            injected.await?;
            effect(&*inner).await
        })
    }
}

impl Default for FaultyLogStorage {
    fn default() -> Self {
        Self::new(Arc::new(MemoryLogStorage::new()))
    }
}

impl LogStorage for FaultyLogStorage {
    fn capabilities(&self) -> Capabilities {
        self.capabilities
    }

    fn write_failure(&self) -> Option<Error> {
        self.inner.write_failure()
    }

    fn known_damage(&self) -> Option<Error> {
        self.inner.known_damage()
    }

    fn outage(&self) -> Option<Error> {
        self.inner.outage()
    }

    fn single_writer(&self) -> Option<&dyn SingleWriter> {
        self.inner.single_writer()
    }

    fn listen(&self, log: LogKey) -> Call<()> {
        self.inner.listen(log)
    }

    fn provision(&self, log: LogKey, label: &str) -> Call<()> {
        let label = label.to_owned();
        let call = RecordedCall { op: StorageOp::Provision, log, label: Some(label.clone()) };
        self.intercept(call, move |inner| inner.provision(log, &label))
    }

    fn state(&self, log: LogKey) -> Call<LogState> {
        self.forward(StorageOp::State, log, move |inner| inner.state(log))
    }

    fn append(&self, log: LogKey, entry: NewEntry, now: UnixMs) -> Call<EntryHeader> {
        self.forward(StorageOp::Append, log, move |inner| inner.append(log, entry, now))
    }

    fn append_if(
        &self,
        log: LogKey,
        entry: NewEntry,
        condition: Condition,
        now: UnixMs,
    ) -> Call<EntryHeader> {
        self.forward(StorageOp::Append, log, move |it| it.append_if(log, entry, condition, now))
    }

    fn read(&self, log: LogKey, request: ReadRequest) -> Call<Vec<Entry>> {
        self.forward(StorageOp::Read, log, move |inner| inner.read(log, request))
    }

    fn header(&self, log: LogKey, offset: Offset) -> Call<Option<EntryHeader>> {
        self.forward(StorageOp::Header, log, move |inner| inner.header(log, offset))
    }

    fn trim(&self, log: LogKey, trim: Trim) -> Call<Offset> {
        self.forward(StorageOp::Trim, log, move |inner| inner.trim(log, trim))
    }

    fn fence(&self, log: LogKey) -> Call<()> {
        self.forward(StorageOp::Fence, log, move |inner| inner.fence(log))
    }

    fn delete(&self, log: LogKey) -> Call<()> {
        self.forward(StorageOp::Delete, log, move |inner| inner.delete(log))
    }

    fn load_cursor(&self, log: LogKey, name: &str) -> Call<Option<Bytes>> {
        let name = name.to_owned();
        self.forward(StorageOp::LoadCursor, log, move |inner| inner.load_cursor(log, &name))
    }

    fn list_cursors(&self, log: LogKey) -> Call<Vec<String>> {
        self.forward(StorageOp::ListCursors, log, move |inner| inner.list_cursors(log))
    }

    fn save_cursor(&self, log: LogKey, name: &str, bytes: Option<Bytes>) -> Call<()> {
        let name = name.to_owned();
        self.forward(StorageOp::SaveCursor, log, move |inner| inner.save_cursor(log, &name, bytes))
    }

    fn replace_cursor(
        &self,
        log: LogKey,
        name: &str,
        expected: Option<Bytes>,
        bytes: Bytes,
    ) -> Call<bool> {
        let name = name.to_owned();
        let replace = move |it: &dyn LogStorage| it.replace_cursor(log, &name, expected, bytes);
        self.forward(StorageOp::SaveCursor, log, replace)
    }
}
