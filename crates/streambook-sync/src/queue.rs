//! The queue between the callers that submit writes and the thread that commits them.

use std::{collections::VecDeque, fmt, time::Duration};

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
    ticket: Ticket,
    bytes: usize,
    item: T,
}

struct State<T> {
    /// The admitted items, followed by the overflow.
    slots: VecDeque<Slot<T>>,
    admitted: usize,
    admitted_bytes: usize,
    capacity: Capacity,
    last_ticket: Ticket,
    /// The error for every push once the queue is closed.
    refusal: Option<Error>,
}

impl<T> SubmitQueue<T> {
    /// Makes an empty queue.
    pub fn new(capacity: Capacity) -> Self {
        let state = State {
            slots: VecDeque::new(),
            admitted: 0,
            admitted_bytes: 0,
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
        if let Ok(position) = state.slots.binary_search_by_key(&ticket, |slot| slot.ticket)
            && position >= state.admitted
        {
            state.slots.remove(position);
            state.admit();
        }
    }

    /// Refuses every later push with `refusal`. The items that are in the queue can still be taken.
    pub fn close(&self, refusal: Error) {
        self.state.lock().refusal.get_or_insert(refusal);
        self.pushed.notify_all();
    }

    /// Returns whether the queue holds no item.
    pub fn is_empty(&self) -> bool {
        self.state.lock().slots.is_empty()
    }

    /// Returns whether the queue is both open and empty, so that a write could bypass it.
    pub fn is_idle(&self) -> bool {
        let state = self.state.lock();
        state.slots.is_empty() && state.refusal.is_none()
    }

    /// Returns whether even the smallest item would be overflow.
    pub fn is_full(&self) -> bool {
        let state = self.state.lock();
        state.admitted < state.slots.len() || !state.has_room_for(0)
    }

    /// Waits up to `timeout` for an item. Returns false once the queue is both closed and empty.
    pub fn wait(&self, timeout: Duration) -> bool {
        let mut state = self.state.lock();
        if state.slots.is_empty() && state.refusal.is_none() {
            self.pushed.wait_for(&mut state, timeout);
        }
        !state.slots.is_empty() || state.refusal.is_none()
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
        self.last_ticket.0 += 1;
        let ticket = self.last_ticket;
        self.slots.push_back(Slot { ticket, bytes, item });
        self.admit();
        let is_overflow = self.admitted < self.slots.len();
        Ok(is_overflow.then_some(ticket))
    }

    fn pop(&mut self) -> Option<Slot<T>> {
        let first = self.slots.pop_front()?;
        self.admitted -= 1;
        self.admitted_bytes -= first.bytes;
        self.admit();
        Some(first)
    }

    /// Admits items from the front of the overflow, for as long as there is room.
    fn admit(&mut self) {
        while let Some(next) = self.slots.get(self.admitted)
            && self.has_room_for(next.bytes)
        {
            self.admitted_bytes += next.bytes;
            self.admitted += 1;
        }
    }

    /// An empty queue has room for an item of any size, or a large one could never be admitted.
    fn has_room_for(&self, bytes: usize) -> bool {
        self.admitted == 0
            || (self.admitted < self.capacity.items
                && self.admitted_bytes + bytes <= self.capacity.bytes)
    }
}

impl<T> fmt::Debug for SubmitQueue<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SubmitQueue").field("len", &self.state.lock().slots.len()).finish()
    }
}
