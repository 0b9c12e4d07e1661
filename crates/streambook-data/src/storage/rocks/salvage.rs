//! Copying what is sound of damaged logs into a new database.
