//! The catalog's contract, case by case.
//!
//! A case must give the same results through the library, `--dir`, the local socket and `--url`. It
//! runs on the built-in storage and on external storage, unless it needs a particular one.
//!
//! If `STREAMBOOK_TEST_BUCKET` is set, each case runs instead on three members that keep their partition
//! logs there, and must give the results of a single node. For each cluster that it has run on, a
//! test prints a line that starts with `ran on three members`.
//!
//! | File | Holds |
//! |---|---|
//! | `lifecycle.txt` | The cases that are only a list of steps, and the notation of a step |
//! | `scripted.rs` | The tests that run those cases, and the resolution cases |
//! | `data.rs` | The cases that look at the storage or keep a handle open |
//! | `unfinished.rs` | The cases that fail or pause a call to the storage |
//! | `cluster.rs` | The three members, and which of them a case calls |

mod cluster;
mod data;
mod harness;
mod library;
mod script;
mod scripted;
mod unfinished;
