//! Charges the line that is being read, which may be 32 MiB, to a batch's account.

use std::{
    io::{self, Read},
    sync::{Arc, OnceLock},
};

use super::limits::{LINE_BYTES_MAX, MEMORY_WAIT_MAX};
use crate::{memory::Account, operation::Input, problem::Problem};

pub struct MeteredInput {
    input: Input,
    memory: Account,
    /// The bytes that were read since the last end of a line.
    unfinished_bytes: usize,
    /// The bytes in the account. A finished line stays charged until the next read.
    charged_bytes: usize,
    refusal: Arc<OnceLock<Problem>>,
}

impl MeteredInput {
    pub fn new(input: Input, memory: Account) -> Self {
        Self { input, memory, unfinished_bytes: 0, charged_bytes: 0, refusal: Arc::default() }
    }

    /// Returns the cell that gets the problem if a read is refused memory. The line reader rewords
    /// the errors of its input, and so would lose the code.
    pub fn refusal(&self) -> Arc<OnceLock<Problem>> {
        Arc::clone(&self.refusal)
    }
}

impl Read for MeteredInput {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.memory.remove(self.charged_bytes - self.unfinished_bytes);
        self.charged_bytes = self.unfinished_bytes;
        let length = self.input.read(buffer)?;
        // The line reader drops the rest of a line that is too long, so that part costs nothing.
        let added_bytes = length.min(LINE_BYTES_MAX - self.charged_bytes);
        if let Err(problem) = self.memory.add_blocking(added_bytes, MEMORY_WAIT_MAX) {
            return Err(io::Error::other(self.refusal.get_or_init(|| problem).clone()));
        }
        self.charged_bytes += added_bytes;
        let after_line_end =
            buffer[..length].iter().rev().position(|it| matches!(it, b'\n' | b'\r'));
        self.unfinished_bytes = after_line_end.unwrap_or(usize::MAX).min(self.charged_bytes);
        Ok(length)
    }
}
