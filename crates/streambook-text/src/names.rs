//! Compares names loosely, and finds the feed that a misspelled key was probably meant to name.

use streambook_model::FeedKey;

const MATCHES_MAX: usize = 3;
/// A name that is at least this much like a misspelt one is suggested.
const SIMILARITY_MIN: f64 = 0.8;

/// Returns the one of `names` that `typed` was probably meant to be.
pub fn nearest_name<'a>(typed: &str, names: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = typed.to_lowercase();
    let similarity = |name: &str| strsim::jaro_winkler(&typed, name);
    let nearest = names.into_iter().max_by(|a, b| similarity(a).total_cmp(&similarity(b)))?;
    (similarity(nearest) >= SIMILARITY_MIN).then_some(nearest)
}

/// Drops the case, spaces and punctuation of a name, so that `Market Type` equals `market_type`.
pub fn normalize_name(name: &str) -> String {
    name.chars().filter(|it| it.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// Returns up to three of `declared` that resemble `key`, such as `BTC-USD` for `BTCUSD`.
///
/// Case and punctuation may differ anywhere. Beyond that, the symbol may differ by one character,
/// or one of the other fields altogether. Only the closest matches are returned.
pub fn near_matches<'a>(
    key: &FeedKey,
    declared: impl IntoIterator<Item = &'a FeedKey>,
) -> Vec<&'a FeedKey> {
    FeedMatcher::new(declared).near_matches(key, |_| false)
}

/// Finds [`near_matches`] for many keys, and normalizes the candidates only once.
#[derive(Debug)]
pub struct FeedMatcher<'a> {
    /// Each candidate, with its normalized fields.
    candidates: Vec<(&'a FeedKey, [String; 4])>,
}

impl<'a> FeedMatcher<'a> {
    /// Prepares to match keys against `candidates`.
    pub fn new(candidates: impl IntoIterator<Item = &'a FeedKey>) -> Self {
        let normalize = |key: &'a FeedKey| (key, key.fields().map(normalize_name));
        Self { candidates: candidates.into_iter().map(normalize).collect() }
    }

    /// Returns the [`near_matches`] of `key`.
    ///
    /// A candidate that `has_rows` of its own is probably a different feed, so it matches only if
    /// it differs in case or punctuation alone.
    pub fn near_matches(
        &self,
        key: &FeedKey,
        has_rows: impl Fn(&FeedKey) -> bool,
    ) -> Vec<&'a FeedKey> {
        let fields = key.fields().map(normalize_name);
        let mut matches = Vec::new();
        for &(candidate, ref candidate_fields) in &self.candidates {
            if candidate != key
                && let Some(difference) = difference(&fields, candidate_fields)
                && (difference == Difference::CaseOrPunctuation || !has_rows(candidate))
            {
                matches.push((difference, candidate));
            }
        }
        matches.sort_unstable();
        let closest = matches.iter().take_while(|(difference, _)| *difference == matches[0].0);
        closest.take(MATCHES_MAX).map(|(_, candidate)| *candidate).collect()
    }
}

/// How two similar keys differ, from the smallest difference to the largest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Difference {
    CaseOrPunctuation,
    Typo,
    OneField,
}

/// Compares the normalized fields of two keys. Returns `None` if the keys are not similar.
fn difference(ours: &[String; 4], theirs: &[String; 4]) -> Option<Difference> {
    const SYMBOL: usize = 2;
    let mut differing = (0..4).filter(|index| ours[*index] != theirs[*index]);
    let Some(index) = differing.next() else { return Some(Difference::CaseOrPunctuation) };
    if differing.next().is_some() {
        None
    } else if is_typo(&ours[index], &theirs[index]) {
        Some(Difference::Typo)
    } else if index != SYMBOL {
        Some(Difference::OneField)
    } else {
        None
    }
}

fn is_typo(ours: &str, theirs: &str) -> bool {
    // One edit leaves at least one end as it was, which rules most pairs out cheaply.
    let shares_an_end = ours.as_bytes().first() == theirs.as_bytes().first()
        || ours.as_bytes().last() == theirs.as_bytes().last();
    ours.len().abs_diff(theirs.len()) <= 1
        && ours.len().min(theirs.len()) >= 3
        && shares_an_end
        && strsim::osa_distance(ours, theirs) == 1
}
