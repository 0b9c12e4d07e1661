//! The fields that a line takes besides those of its operation. A request sends them in headers.

use streambook::{Command, IdempotencyKey, MetadataVersion, Result, Step};

use super::{
    fields::{Fields, FromFields, arguments},
    line::{Line, Write},
};

// A read, an append or a trim.
arguments! {
    pub struct Unlogged {}
}

impl Unlogged {
    pub fn finish(self, line: Result<Line>) -> Result<Line> {
        line
    }
}

arguments! {
    pub struct CatalogWrite {
        /// For a day, a retry gets the first answer.
        idempotency_key: Option<IdempotencyKey>,
    }
}

impl CatalogWrite {
    pub fn finish(self, operation: impl Into<Command>) -> Result<Line> {
        let Self { idempotency_key } = self;
        StreamWrite { idempotency_key, expected_version: None }.finish(operation)
    }
}

arguments! {
    pub struct StreamWrite {
        /// For a day, a retry gets the first answer.
        idempotency_key: Option<IdempotencyKey>,
        /// Refuse unless the stream's record is at this version.
        expected_version: Option<MetadataVersion>,
    }
}

impl StreamWrite {
    pub fn finish(self, operation: impl Into<Command>) -> Result<Line> {
        let mut step = Step::from(operation.into());
        step.expected_version = self.expected_version;
        Ok(Line::Write(Write { step, idempotency_key: self.idempotency_key }))
    }
}
