//! Finds the declared feed that an undeclared one was probably meant to be.

use streambook_model::FeedKey;

use crate::{Warning, WarningKind, fault::printable, layout::folded};

const MATCHES_MAX: usize = 3;
/// Comparing is quadratic, so past this many pairs the remaining feeds get no suggestion.
const COMPARISONS_MAX: usize = 20_000_000;

/// Up to three of `declared` that resemble `key`, best first: `BTC-USD` for `BTCUSD`.
///
/// Case and punctuation may differ anywhere. Beyond that, the symbol may differ by one character,
/// or one of the other fields altogether.
pub fn near_matches<'a>(
    key: &FeedKey,
    declared: impl IntoIterator<Item = &'a FeedKey>,
) -> Vec<&'a FeedKey> {
    nearest(key, &fold_all(declared), |_| false)
}

pub(crate) fn warn_of<'a>(
    undeclared: impl Iterator<Item = &'a FeedKey>,
    candidates: impl Iterator<Item = &'a FeedKey>,
    has_rows: impl Fn(&FeedKey) -> bool,
) -> Vec<Warning> {
    let candidates = fold_all(candidates);
    let warn = |(number, key): (usize, &FeedKey)| {
        let mut message = format!("{key} is observed but not declared");
        if number.saturating_mul(candidates.len()) <= COMPARISONS_MAX {
            let names: Vec<_> =
                nearest(key, &candidates, &has_rows).iter().map(ToString::to_string).collect();
            if !names.is_empty() {
                message += &format!("; did you mean {}?", names.join(" or "));
            }
        }
        Warning::new(WarningKind::Undeclared, printable(&message))
    };
    undeclared.enumerate().map(warn).collect()
}

type Folded<'a> = ([String; 4], &'a FeedKey);

fn fold_all<'a>(keys: impl IntoIterator<Item = &'a FeedKey>) -> Vec<Folded<'a>> {
    keys.into_iter().map(|key| (key.fields().map(folded), key)).collect()
}

/// A feed that has rows of its own is a match only if it differs in case or punctuation alone.
fn nearest<'a>(
    key: &FeedKey,
    candidates: &[Folded<'a>],
    has_rows: impl Fn(&FeedKey) -> bool,
) -> Vec<&'a FeedKey> {
    let fields = key.fields().map(folded);
    let others = candidates.iter().filter(|(_, other)| *other != key);
    let mut near: Vec<_> =
        others.filter_map(|(folded, other)| Some((distance(&fields, folded)?, *other))).collect();
    near.retain(|(distance, other)| *distance == 0 || !has_rows(other));
    near.sort_unstable();
    let best = near.iter().take_while(|(distance, _)| *distance == near[0].0);
    best.take(MATCHES_MAX).map(|(_, other)| *other).collect()
}

fn distance(ours: &[String; 4], theirs: &[String; 4]) -> Option<u8> {
    const SYMBOL: usize = 2;
    let mut differing = (0..4).filter(|index| ours[*index] != theirs[*index]);
    let Some(index) = differing.next() else { return Some(0) };
    let (ours, theirs) = (ours[index].as_bytes(), theirs[index].as_bytes());
    // One edit leaves at least one end as it was, which rules most pairs out cheaply.
    let is_typo = || {
        ours.len().abs_diff(theirs.len()) <= 1
            && ours.len().min(theirs.len()) >= 3
            && (ours[0] == theirs[0] || ours.last() == theirs.last())
            && strsim::osa_distance(
                &String::from_utf8_lossy(ours),
                &String::from_utf8_lossy(theirs),
            ) == 1
    };
    match differing.next() {
        None if is_typo() => Some(1),
        None if index != SYMBOL => Some(2),
        _ => None,
    }
}
