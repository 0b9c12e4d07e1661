//! How often a consumer's command is tried, and what is said when it fails.

use std::num::NonZeroU32;

use streambook::Attempt;
use streambook_operations::ConsumerBatch;

use crate::output::human;

/// At 30 s apart, this many attempts take thousands of years.
const UNLIMITED: NonZeroU32 = NonZeroU32::MAX;

pub fn parse_attempts(text: &str) -> Result<NonZeroU32, &'static str> {
    if text.eq_ignore_ascii_case("unlimited") {
        return Ok(UNLIMITED);
    }
    text.parse().or(Err("give a number from 1, or `unlimited`"))
}

/// Says which attempt failed, why, and what happens next. `limit` is the value of `--attempts`.
pub fn describe_failure(
    batch: &ConsumerBatch,
    cause: &str,
    limit: Option<NonZeroU32>,
    is_stopping: bool,
) -> String {
    let [first, last] = [batch.envelopes.first(), batch.envelopes.last()]
        .map(|envelope| human::optional(envelope.map(|it| it.index)));
    let what = match (batch.attempt, limit.filter(|it| *it != UNLIMITED)) {
        (Some(it), Some(limit)) => format!("attempt {} of {limit} at index {first}", it.number),
        (Some(it), None) => format!("attempt {} at index {first}", it.number),
        (None, _) => format!("the batch of indexes {first} to {last}"),
    };
    let next = match batch.attempt {
        Some(Attempt { retry_after_ms: None, .. }) => {
            "giving up (--attempts unlimited would keep trying)".to_owned()
        }
        _ if is_stopping => "the next run will try again".to_owned(),
        Some(Attempt { retry_after_ms: Some(ms), .. }) => {
            format!("trying again in {}", human::duration(ms))
        }
        None => "trying one entry at a time".to_owned(),
    };
    format!("{what} failed: {cause}; {next}")
}
