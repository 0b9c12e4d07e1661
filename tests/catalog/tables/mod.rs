//! Which streams go to which table, what a write does to that, and who did it.

mod cases;
mod random;
