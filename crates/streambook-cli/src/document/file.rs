//! Reads the file of a document, and reports its mistakes.

use std::{io::Read, path::Path};

use streambook::{ErrorCode, limits::DOCUMENT_BYTES_MAX};
use streambook_operations::problem::{Code, Problem};
use streambook_text::{decode_reader, parse_document};

use crate::{
    failure::{Exit, Failure, Result},
    output::Output,
    parse,
};

pub struct DocumentFile {
    pub name: String,
    pub text: String,
}

impl DocumentFile {
    pub fn read(path: &Path) -> Result<Self> {
        let name = if path == "-" { "standard input".into() } else { path.display().to_string() };
        let mut bytes = Vec::new();
        decode_reader(&parse::file(path, DOCUMENT_BYTES_MAX)?[..])
            .read_to_end(&mut bytes)
            .map_err(|cause| Failure::usage(format!("{name}: cannot be read: {cause}")))?;
        let text = String::from_utf8(bytes).map_err(|error| {
            let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
            let line = valid.split(|&byte| byte == b'\n').count();
            Failure::usage(format!("{name}: line {line}: this is not UTF-8; save it as that"))
        })?;
        Ok(Self { name, text })
    }

    /// Turns the refusal of a plan into a failure. For people, each reason gets a line of its own.
    pub fn explain(&self, out: &Output, problem: Problem) -> Failure {
        let mut failure = Failure::from(problem);
        // A mistake in the file has another exit status than a catalog that stands in the way.
        let is_about_values = matches!(
            failure.code,
            Code::Store(ErrorCode::InvalidArgument | ErrorCode::LimitExceeded)
        );
        if is_about_values && parse_document(&self.text).is_err() {
            failure.exit = Exit::Usage;
        }
        let with_name = |reason: &str| match reason.starts_with("line ") {
            true => format!("{}: {reason}", self.name),
            false => reason.to_owned(),
        };
        let mut reasons: Vec<_> = failure.message.lines().map(with_name).collect();
        if !out.is_json() {
            for reason in reasons.drain(..reasons.len().saturating_sub(1)) {
                out.note(format_args!("error: {reason}"));
            }
        }
        Failure { message: reasons.join("\n"), ..failure }
    }
}
