//! Streambook's partition logs: the LogStorage trait and its RocksDB implementation.
