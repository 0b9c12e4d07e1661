//! Describes the lines of a batch and of its answer, for the OpenAPI document.
//!
//! A line is parsed field by field and its answer is printed in parts, so nothing builds these types.

use serde_json::Value;
use streambook::{LogIndex, StreamIdentifier, UnixMs};
use utoipa::{
    PartialSchema, ToSchema,
    openapi::{AllOfBuilder, ObjectBuilder, OneOfBuilder, RefOr, Schema, Type},
};

use super::table::OPERATIONS;
use crate::{operation::NamedSchemas, problem::Code};

/// Any line of the table.
pub enum BatchLine {}

impl PartialSchema for BatchLine {
    fn schema() -> RefOr<Schema> {
        let mut lines = OneOfBuilder::new().description(Some("One operation of a batch."));
        for row in OPERATIONS {
            let op = ObjectBuilder::new().schema_type(Type::String).enum_values(Some([row.op]));
            let tag = ObjectBuilder::new().property("op", op).required("op");
            let [arguments, options] =
                [row.arguments, row.options].map(|it| it(&mut Vec::new()).schema);
            lines = lines.item(AllOfBuilder::new().item(tag).item(arguments).item(options));
        }
        lines.into()
    }
}

impl ToSchema for BatchLine {
    fn schemas(named: &mut NamedSchemas) {
        for row in OPERATIONS {
            (row.arguments)(named);
            (row.options)(named);
        }
    }
}

/// A line of a batch that writes to the catalog, and has no `idempotency_key`.
#[derive(ToSchema)]
#[serde(untagged)]
pub enum AtomicLine {
    Typed(BatchLine),
    Untyped(UntypedLine),
}

/// A line of a batch as plain JSON, such as one whose `op` is newer than the client.
#[derive(ToSchema)]
pub struct UntypedLine {}

/// A boolean, 0 or 1.
#[derive(ToSchema)]
#[serde(untagged)]
pub enum LineFlag {
    Boolean(bool),
    Number(u32),
}

/// A time, or `now`. One without an offset is in UTC.
#[derive(ToSchema)]
#[serde(untagged)]
pub enum LineTime {
    Time(UnixMs),
    Text(String),
}

/// A stream's identifier, or `NAMESPACE/NAME`.
#[derive(ToSchema)]
#[serde(untagged)]
pub enum LineStream {
    Identifier(StreamIdentifier),
    Text(String),
}

/// One line of the answer to a batch.
#[derive(ToSchema)]
#[serde(untagged)]
pub enum BatchAnswer {
    Success(BatchSuccess),
    Failure(BatchFailure),
    Warning(BatchWarning),
}

/// The answer to a line that has run.
#[derive(ToSchema)]
pub struct BatchSuccess {
    /// Always true.
    pub ok: bool,
    /// What the operation returns, which depends on its `op`.
    #[schema(value_type = Value)]
    pub result: Value,
    /// For a write to the catalog, the entry that made it so.
    pub index: Option<LogIndex>,
}

/// The answer to a line that was refused, or has failed.
#[derive(ToSchema)]
pub struct BatchFailure {
    /// Always false.
    pub ok: bool,
    pub error: BatchError,
}

/// Why a line was refused, or has failed.
#[derive(ToSchema)]
pub struct BatchError {
    /// What scripts should match on.
    pub code: Code,
    /// What went wrong, for people.
    pub message: String,
}

/// Something that was accepted but looks wrong. It is not the answer to a line.
#[derive(ToSchema)]
pub struct BatchWarning {
    pub warning: String,
}
