//! Warns of feeds that are observed but not declared, and suggests what they were meant to be.

use foldhash::HashSet;
use streambook_model::FeedKey;
use streambook_text::{FeedMatcher, printable};

use crate::warning::{Warning, WarningKind};

/// Comparing is quadratic, so past this many pairs the remaining feeds get no suggestion.
const COMPARISONS_MAX: usize = 20_000_000;

/// Returns one warning for each of `undeclared`.
pub(crate) fn undeclared_warnings<'a>(
    undeclared: impl Iterator<Item = &'a FeedKey>,
    declared: &HashSet<&FeedKey>,
    observed: &HashSet<&FeedKey>,
) -> Vec<Warning> {
    let matcher = FeedMatcher::new(declared.iter().copied());
    let mut warnings = Vec::new();
    for key in undeclared {
        let mut message = format!("{key} is observed but not declared");
        if warnings.len().saturating_mul(declared.len()) <= COMPARISONS_MAX {
            let matches = matcher.near_matches(key, |candidate| observed.contains(candidate));
            let names: Vec<_> = matches.iter().map(ToString::to_string).collect();
            if !names.is_empty() {
                message += &format!("; did you mean {}?", names.join(" or "));
            }
        }
        warnings.push(Warning::new(WarningKind::Undeclared, printable(&message)));
    }
    warnings
}
