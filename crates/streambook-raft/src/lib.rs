//! Replicates Streambook's source log with openraft.
