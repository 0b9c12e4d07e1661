//! What a store promises of every write, read, open and close.

mod clock;
mod concurrency;
mod conditions;
mod disk;
mod edge_cases;
mod errors;
mod handles;
mod listings;
mod refusals;
mod steps;
mod traits;
mod volume;
mod writes;
