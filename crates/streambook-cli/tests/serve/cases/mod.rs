//! The catalog's contract, case by case.
//!
//! A case must give the same results through the library, `--dir`, the local socket and `--url`. It
//! runs on the built-in storage and on external storage, unless it needs a particular one.
//!
//! | File | Holds |
//! |---|---|
//! | `lifecycle.txt` | The cases that are only a list of steps, and the notation of a step |
//! | `scripted.rs` | The tests that run those cases, and the resolution cases |
//! | `data.rs` | The cases that look at the storage or keep a handle open |
//! | `unfinished.rs` | The cases that fail or pause a call to the storage |

mod data;
mod harness;
mod library;
mod script;
mod scripted;
mod unfinished;
