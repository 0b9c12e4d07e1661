//! From the cells of one row, as people type them, to a declaration.

use streambook_model::{BindingId, Declaration, FeedKey, UnixMs, internal::whole_ms};

use super::DeclareOptions;
use crate::{
    Field,
    fault::{Fault, quoted},
    layout::folded,
    time::{Number, Reading, TimeFault, TimeReader, parse_duration},
};

/// What a column can say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Property {
    Identity(Field),
    Kind,
    Cadence(Spelled),
    StaleAfter(Spelled),
    IsActive,
    Deleted,
    BindingId,
    UpdatedAt,
    Stream,
}

/// Whether a column's name gives the unit of a bare number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Spelled {
    InMs,
    WithUnit,
}

const NAMES: [(&str, Property); 18] = [
    ("exchange", Property::Identity(Field::Exchange)),
    ("market_type", Property::Identity(Field::MarketType)),
    ("symbol", Property::Identity(Field::Symbol)),
    ("datatype", Property::Identity(Field::Datatype)),
    ("kind", Property::Kind),
    ("expected_cadence_ms", Property::Cadence(Spelled::InMs)),
    ("cadence_ms", Property::Cadence(Spelled::InMs)),
    ("expected_cadence", Property::Cadence(Spelled::WithUnit)),
    ("cadence", Property::Cadence(Spelled::WithUnit)),
    ("stale_after_ms", Property::StaleAfter(Spelled::InMs)),
    ("stale_after", Property::StaleAfter(Spelled::WithUnit)),
    ("is_active", Property::IsActive),
    ("active", Property::IsActive),
    ("deleted", Property::Deleted),
    ("binding_id", Property::BindingId),
    ("binding", Property::BindingId),
    ("updated_at", Property::UpdatedAt),
    ("stream", Property::Stream),
];

impl Property {
    pub fn named(name: &str) -> Option<Self> {
        let name = folded(name);
        let is_spelled = |known: &str| known.bytes().filter(|byte| *byte != b'_').eq(name.bytes());
        NAMES.iter().find(|(known, _)| is_spelled(known)).map(|(_, property)| *property)
    }

    pub fn resembling(name: &str) -> Option<&'static str> {
        let name: String = folded(name).chars().take(64).collect();
        let distances =
            NAMES.iter().map(|(known, _)| (strsim::osa_distance(&folded(known), &name), *known));
        distances
            .filter(|(distance, known)| *distance <= known.len() / 4)
            .min()
            .map(|(_, known)| known)
    }

    fn name(self) -> &'static str {
        NAMES.iter().find(|(_, property)| *property == self).map_or("", |(name, _)| name)
    }
}

/// The cells of a row that are not empty.
pub(super) struct Row<'a>(pub Vec<(Property, &'a str)>);

impl Row<'_> {
    pub fn declaration(&self, options: &DeclareOptions) -> Result<Declaration, Fault> {
        let [exchange, market_type, symbol, datatype] = Field::IDENTITY.map(|field| {
            let given = self.0.iter().find(|(property, _)| *property == Property::Identity(field));
            let missing = || {
                Fault::new(format!("the {field} is missing; fill it in, or pass {}", field.flag()))
            };
            given.map(|(_, value)| *value).or(options.constant(field)).ok_or_else(missing)
        });
        let mut declaration =
            Declaration::new(FeedKey::new(exchange?, market_type?, symbol?, datatype?));
        declaration.key.validate()?;
        declaration.binding_id = options.binding_id.clone();
        declaration.updated_at = options.updated_at;
        declaration.stale_after_ms =
            options.stale_after.map_or(declaration.stale_after_ms, whole_ms);
        for &(property, value) in &self.0 {
            set(&mut declaration, property, value).map_err(|wanted| {
                Fault::new(format!("the {} {} is not {wanted}", property.name(), quoted(value)))
            })?;
        }
        Ok(declaration)
    }
}

/// On failure, says what the value should have been.
fn set(declaration: &mut Declaration, property: Property, value: &str) -> Result<(), &'static str> {
    if value.contains(char::REPLACEMENT_CHARACTER) {
        return Err("UTF-8; save the file as UTF-8");
    }
    match property {
        Property::Identity(_) => {}
        Property::Kind => declaration.kind = folded(value).parse().or(Err("state or event"))?,
        Property::Cadence(spelled) => {
            declaration.expected_cadence_ms =
                ms(value, spelled)?.try_into().or(Err("under 49 days"))?;
        }
        Property::StaleAfter(spelled) => declaration.stale_after_ms = ms(value, spelled)?,
        Property::IsActive => declaration.is_active = flag(value)?,
        Property::Deleted => declaration.deleted = flag(value)?,
        Property::BindingId => {
            declaration.binding_id = Some(BindingId::new(value).or(Err("short enough for a name"))?)
        }
        Property::UpdatedAt => declaration.updated_at = Some(time(value)?),
        Property::Stream => {
            let stream = serde_json::from_str(value).ok().or_else(|| value.parse().ok());
            declaration.stream = Some(stream.ok_or("of the form NAMESPACE/NAME")?);
        }
    }
    Ok(())
}

fn flag(value: &str) -> Result<bool, &'static str> {
    match value.to_lowercase().as_str() {
        "1" | "1.0" | "true" | "t" | "yes" | "y" | "on" => Ok(true),
        "0" | "0.0" | "false" | "f" | "no" | "n" | "off" => Ok(false),
        _ => Err("yes or no, true or false, or 1 or 0"),
    }
}

fn ms(value: &str, spelled: Spelled) -> Result<u64, &'static str> {
    // 60,000 is sixty thousand, as nobody gives milliseconds to three places. 60.000 could be either.
    let (whole, group) = value.split_once(['.', ',']).unwrap_or((value, ""));
    let has_one_group = whole.len() <= 3
        && !whole.starts_with('0')
        && group.len() == 3
        && group.parse::<u16>().is_ok();
    let number = match value.contains(',') {
        true if has_one_group => Number::parse([whole, group].concat().as_bytes()),
        false if has_one_group => return Err("clear: write it without the point"),
        _ => Number::parse(value.as_bytes()),
    };
    match (number, spelled) {
        (Some(Number { whole, thousandths: 0, .. }), Spelled::InMs) => Ok(whole),
        (Some(Number { whole: 0, thousandths: 0, .. }), _) => Ok(0),
        (_, Spelled::InMs) => {
            parse_duration(value).map(whole_ms).or(Err("a whole number of milliseconds"))
        }
        (_, Spelled::WithUnit) => {
            parse_duration(value).map(whole_ms).or(Err("a duration with a unit, such as 90s or 5m"))
        }
    }
}

fn time(value: &str) -> Result<UnixMs, &'static str> {
    // A small whole number is taken as milliseconds, since it only has to order declarations.
    let ms = match (Number::parse(value.as_bytes()), TimeReader::any_time().read(value.as_bytes()))
    {
        (_, Ok(Reading::Instant(ms) | Reading::Counted(ms, _))) => ms,
        (
            Some(Number { whole, thousandths: 0, .. }),
            Err(TimeFault::NoUnitFits | TimeFault::Serial),
        ) => whole,
        (
            _,
            Ok(Reading::Either(
                [Ok(ms), Err(TimeFault::NoSuchDate)] | [Err(TimeFault::NoSuchDate), Ok(ms)],
            )),
        ) => ms,
        (_, Ok(Reading::Either([Ok(ms), Ok(other)]))) if ms == other => ms,
        (_, Ok(Reading::Either(_))) => {
            return Err("clear about day and month; write it year first, as YYYY-MM-DD");
        }
        _ => return Err("epoch milliseconds in full, or a date such as 2024-03-15T10:00:00Z"),
    };
    Ok(UnixMs::new(ms))
}
