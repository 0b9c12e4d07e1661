//! What a store promises of every write, read, open and close.

mod concurrency;
mod disk;
mod edges;
mod handles;
mod listings;
mod refusals;
mod traits;
mod volume;
mod writes;
