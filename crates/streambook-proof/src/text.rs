//! Reads the lines that heads and proofs are made of. No error repeats the input, which may be a
//! signing key that was given by mistake.

use std::fmt;

use streambook_model::{Error, Result, internal::check_limit};

use crate::{key::SIGNING_KEY_PREFIX, tree::TreeHash};

/// The longest path is that of a consistency proof in a tree of height 64.
const PATH_HASHES_MAX: usize = 65;

/// The lines of a file that are still to be read.
pub(crate) struct Lines<'a> {
    /// What the file should be, such as "a signed head".
    what: &'static str,
    lines: std::str::Lines<'a>,
}

impl<'a> Lines<'a> {
    /// Starts on a file. Space around it and at the ends of its lines is ignored, as an editor or a
    /// mailer may add that.
    pub(crate) fn of(what: &'static str, text: &'a str, bytes_max: usize) -> Result<Self> {
        check_limit(&format!("bytes in {what}"), text.len(), bytes_max)?;
        let content = text.trim_ascii();
        let lines = Self { what, lines: content.lines() };
        if content.is_empty() {
            return Err(lines.malformed("it is empty"));
        }
        if content.starts_with(SIGNING_KEY_PREFIX) {
            return Err(lines.malformed("it is a signing key, which must stay private"));
        }
        if !text[text.trim_ascii_end().len()..].contains('\n') {
            return Err(lines.malformed("its last line has no line end, so it may be cut short"));
        }
        Ok(lines)
    }

    /// Returns the next line, which should be `part` of the file.
    pub(crate) fn require(&mut self, part: &str) -> Result<&'a str> {
        self.next().ok_or_else(|| self.malformed(format_args!("it ends before {part}")))
    }

    /// Reads a line that is `prefix` and a number without a sign or a leading zero.
    pub(crate) fn number(&mut self, prefix: &str, part: &str) -> Result<u64> {
        let digits = self.require(part)?.strip_prefix(prefix);
        let number = digits.and_then(|it| it.parse().ok().filter(|n: &u64| n.to_string() == it));
        number.ok_or_else(|| self.malformed(format_args!("{part} is missing, or is no number")))
    }

    /// Reads hashes, and the empty line after them.
    pub(crate) fn path(&mut self) -> Result<Vec<TreeHash>> {
        let mut path = Vec::new();
        loop {
            match self.require("its signed head")? {
                "" => return Ok(path),
                line => path.push(self.hash(line)?),
            }
            check_limit("hashes in a proof", path.len(), PATH_HASHES_MAX)?;
        }
    }

    pub(crate) fn hash(&self, line: &str) -> Result<TreeHash> {
        line.parse().map_err(|cause| self.malformed(cause))
    }

    pub(crate) fn malformed(&self, cause: impl fmt::Display) -> Error {
        Error::invalid(format!("this is not {}: {cause}", self.what))
    }
}

impl<'a> Iterator for Lines<'a> {
    type Item = &'a str;

    fn next(&mut self) -> Option<&'a str> {
        self.lines.next().map(str::trim_ascii_end)
    }
}

/// Writes what [`Lines::path`] reads.
pub(crate) fn write_path(f: &mut fmt::Formatter<'_>, path: &[TreeHash]) -> fmt::Result {
    path.iter().try_for_each(|hash| writeln!(f, "{hash}"))?;
    writeln!(f)
}
