//! The columns that a file of declarations can have.

use streambook_text::normalize_name;

use crate::options::values::Field;

/// The field of a declaration that a column sets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Property {
    Identity(Field),
    Kind,
    Cadence(BareNumber),
    StaleAfter(BareNumber),
    IsActive,
    Deleted,
    BindingId,
    UpdatedAt,
    Stream,
    Calendar,
}

/// What a number without a unit means in a duration column. Only a name that ends in `_ms` gives it
/// one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum BareNumber {
    Milliseconds,
    Refused,
}

const NAMES: [(&str, Property); 19] = [
    ("exchange", Property::Identity(Field::Exchange)),
    ("market_type", Property::Identity(Field::MarketType)),
    ("symbol", Property::Identity(Field::Symbol)),
    ("datatype", Property::Identity(Field::Datatype)),
    ("kind", Property::Kind),
    ("expected_cadence_ms", Property::Cadence(BareNumber::Milliseconds)),
    ("cadence_ms", Property::Cadence(BareNumber::Milliseconds)),
    ("expected_cadence", Property::Cadence(BareNumber::Refused)),
    ("cadence", Property::Cadence(BareNumber::Refused)),
    ("stale_after_ms", Property::StaleAfter(BareNumber::Milliseconds)),
    ("stale_after", Property::StaleAfter(BareNumber::Refused)),
    ("is_active", Property::IsActive),
    ("active", Property::IsActive),
    ("deleted", Property::Deleted),
    ("binding_id", Property::BindingId),
    ("binding", Property::BindingId),
    ("updated_at", Property::UpdatedAt),
    ("stream", Property::Stream),
    ("calendar", Property::Calendar),
];

impl Property {
    pub fn named(name: &str) -> Option<Self> {
        let name = normalize_name(name);
        let matches_name =
            |known: &str| known.bytes().filter(|byte| *byte != b'_').eq(name.bytes());
        NAMES.iter().find(|(known, _)| matches_name(known)).map(|(_, property)| *property)
    }

    /// Returns the known name that `name` is probably a misspelling of.
    pub fn closest_name(name: &str) -> Option<&'static str> {
        let name: String = normalize_name(name).chars().take(64).collect();
        let distances = NAMES
            .iter()
            .map(|(known, _)| (strsim::osa_distance(&normalize_name(known), &name), *known));
        distances
            .filter(|(distance, known)| *distance <= known.len() / 4)
            .min()
            .map(|(_, known)| known)
    }

    /// Returns whether its values are names, which are compared exactly.
    pub fn is_name(self) -> bool {
        matches!(self, Self::Identity(_) | Self::BindingId | Self::Stream | Self::Calendar)
    }

    pub fn name(self) -> &'static str {
        NAMES.iter().find(|(_, property)| *property == self).map_or("", |(name, _)| name)
    }
}
