//! The lifecycle and resolution cases give the same results through the library, `--dir` and
//! `--url`. The numbers are those of the library's own lifecycle tests.
//!
//! `lifecycle.txt` has the cases that are only a list of steps. The others need a fault, a pause,
//! a second caller or a look at the storage, and are written against a [`stage::Stage`].

mod data;
mod library;
mod script;
mod scripted;
mod stage;
mod unfinished;
