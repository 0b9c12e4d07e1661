//! The queue between the callers that submit writes and the thread that commits them.

use std::{
    collections::{BTreeMap, VecDeque},
    fmt,
    time::Duration,
};

use parking_lot::{Condvar, Mutex};
use streambook_model::Error;

/// A first-in, first-out queue whose [`push`](Self::push) never blocks and never reorders.
///
/// The items at the front that fit the queue's capacity are *admitted*: they stay whatever their
/// callers do. The items behind them are *overflow*, and their callers [withdraw](Self::withdraw)
/// them when they stop waiting. So writes that nobody waits for take a bounded amount of memory.
pub struct SubmitQueue<T> {
    state: Mutex<State<T>>,
    pushed: Condvar,
}

/// A bound on a number of items, and on their total size.
#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    /// The number of items.
    pub items: usize,
    /// The sum of their sizes.
    pub bytes: usize,
}

/// Identifies an item that was pushed into the overflow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(u64);

struct Slot<T> {
    item: T,
    bytes: usize,
}

struct State<T> {
    /// This is empty only if `overflow` is too.
    admitted: VecDeque<Slot<T>>,
    admitted_bytes: usize,
    overflow: BTreeMap<Ticket, Slot<T>>,
    capacity: Capacity,
    last_ticket: Ticket,
    /// The error for every push once the queue is closed.
    refusal: Option<Error>,
}

impl<T> SubmitQueue<T> {
    /// Makes an empty queue.
    pub fn new(capacity: Capacity) -> Self {
        let state = State {
            admitted: VecDeque::new(),
            admitted_bytes: 0,
            overflow: BTreeMap::new(),
            capacity,
            last_ticket: Ticket(0),
            refusal: None,
        };
        Self { state: Mutex::new(state), pushed: Condvar::new() }
    }

    /// Adds an item that takes about `bytes` of memory, and returns a ticket if it is overflow.
    ///
    /// # Errors
    /// The queue is closed. The item comes back with the reason.
    pub fn push(&self, item: T, bytes: usize) -> Result<Option<Ticket>, (T, Error)> {
        let pushed = self.state.lock().push(item, bytes);
        self.pushed.notify_one();
        pushed
    }

    /// Adds items with their sizes in one step, so that the consumer finds them together. Returns
    /// those that a closed queue refused.
    pub fn push_all(&self, items: Vec<(T, usize)>) -> Vec<(T, Error)> {
        let mut refused = Vec::new();
        let mut state = self.state.lock();
        for (item, bytes) in items {
            if let Err(refusal) = state.push(item, bytes) {
                refused.push(refusal);
            }
        }
        drop(state);
        self.pushed.notify_one();
        refused
    }

    /// Removes an item from the overflow. An item that has been admitted meanwhile stays.
    pub fn withdraw(&self, ticket: Ticket) {
        let mut state = self.state.lock();
        state.overflow.remove(&ticket);
        state.admit();
    }

    /// Refuses every later push with `refusal`. The items that are in the queue can still be taken.
    pub fn close(&self, refusal: Error) {
        self.state.lock().refusal.get_or_insert(refusal);
        self.pushed.notify_all();
    }

    /// Returns whether the queue holds no item.
    pub fn is_empty(&self) -> bool {
        self.state.lock().admitted.is_empty()
    }

    /// Returns whether the queue is both open and empty, so that a write could bypass it.
    pub fn is_idle(&self) -> bool {
        let state = self.state.lock();
        state.admitted.is_empty() && state.refusal.is_none()
    }

    /// Returns whether even the smallest item would be overflow.
    pub fn is_full(&self) -> bool {
        !self.state.lock().admits(0)
    }

    /// Waits up to `timeout` for an item. Returns false once the queue is both closed and empty.
    pub fn wait(&self, timeout: Duration) -> bool {
        let mut state = self.state.lock();
        if state.admitted.is_empty() && state.refusal.is_none() {
            self.pushed.wait_for(&mut state, timeout);
        }
        !state.admitted.is_empty() || state.refusal.is_none()
    }

    /// Takes the oldest item.
    pub fn pop(&self) -> Option<T> {
        Some(self.state.lock().pop()?.item)
    }

    /// Takes the oldest items, up to and including the one with which they reach `limit`.
    pub fn take(&self, limit: Capacity) -> VecDeque<T> {
        let mut state = self.state.lock();
        let mut items = VecDeque::new();
        let mut bytes = 0;
        while items.len() < limit.items && bytes < limit.bytes {
            let Some(slot) = state.pop() else { break };
            bytes += slot.bytes;
            items.push_back(slot.item);
        }
        items
    }

    /// Takes every item.
    pub fn take_all(&self) -> VecDeque<T> {
        self.take(Capacity { items: usize::MAX, bytes: usize::MAX })
    }
}

impl<T> State<T> {
    fn push(&mut self, item: T, bytes: usize) -> Result<Option<Ticket>, (T, Error)> {
        if let Some(refusal) = &self.refusal {
            return Err((item, refusal.clone()));
        }
        if self.admits(bytes) {
            self.admitted_bytes += bytes;
            self.admitted.push_back(Slot { item, bytes });
            return Ok(None);
        }
        self.last_ticket.0 += 1;
        self.overflow.insert(self.last_ticket, Slot { item, bytes });
        Ok(Some(self.last_ticket))
    }

    fn pop(&mut self) -> Option<Slot<T>> {
        let first = self.admitted.pop_front()?;
        self.admitted_bytes -= first.bytes;
        self.admit();
        Some(first)
    }

    /// Admits items from the front of the overflow, for as long as there is room.
    fn admit(&mut self) {
        while self.overflow.values().next().is_some_and(|next| self.has_room_for(next.bytes))
            && let Some((_, slot)) = self.overflow.pop_first()
        {
            self.admitted_bytes += slot.bytes;
            self.admitted.push_back(slot);
        }
    }

    /// A new item never overtakes the overflow, even if it would fit.
    fn admits(&self, bytes: usize) -> bool {
        self.overflow.is_empty() && self.has_room_for(bytes)
    }

    /// An empty queue has room for an item of any size, or a large one could never be admitted.
    fn has_room_for(&self, bytes: usize) -> bool {
        self.admitted.is_empty()
            || (self.admitted.len() < self.capacity.items
                && self.admitted_bytes + bytes <= self.capacity.bytes)
    }
}

impl<T> fmt::Debug for SubmitQueue<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SubmitQueue").finish_non_exhaustive()
    }
}
