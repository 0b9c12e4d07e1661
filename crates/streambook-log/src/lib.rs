//! Streambook's hash-chained source log on RocksDB.
