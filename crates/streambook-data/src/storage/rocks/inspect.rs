//! Reading every log to find what is damaged.
