//! Streambook's HTTP API, status page and metrics.
