//! Counts the line that is being read, which may be 32 MiB, toward a batch's memory.

use std::{
    io::{self, Read},
    sync::{Arc, OnceLock},
};

use super::{LINE_BYTES_MAX, MEMORY_WAIT_MAX};
use crate::{
    Problem,
    api::{memory::Account, route::Input},
};

pub struct MeteredInput {
    input: Input,
    memory: Account,
    /// The bytes since the last end of a line.
    unfinished_bytes: usize,
    /// What is in the account. A finished line stays there until the next read.
    held_bytes: usize,
    refusal: Arc<OnceLock<Problem>>,
}

impl MeteredInput {
    /// Also gives the place of the refusal that ends the input, since a reader of lines rewords it.
    pub fn new(input: Input, memory: Account) -> (Self, Arc<OnceLock<Problem>>) {
        let refusal = Arc::default();
        let shared = Arc::clone(&refusal);
        (Self { input, memory, unfinished_bytes: 0, held_bytes: 0, refusal }, shared)
    }
}

impl Read for MeteredInput {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.memory.remove(self.held_bytes - self.unfinished_bytes);
        self.held_bytes = self.unfinished_bytes;
        let length = self.input.read(buffer)?;
        // The rest of a line that is too long is dropped.
        let more = length.min(LINE_BYTES_MAX - self.held_bytes);
        if let Err(problem) = self.memory.add_within(more, MEMORY_WAIT_MAX) {
            return Err(io::Error::other(self.refusal.get_or_init(|| problem).clone()));
        }
        self.held_bytes += more;
        let after_end = buffer[..length].iter().rev().position(|it| matches!(it, b'\n' | b'\r'));
        self.unfinished_bytes = after_end.map_or(self.held_bytes, |it| it.min(self.held_bytes));
        Ok(length)
    }
}
