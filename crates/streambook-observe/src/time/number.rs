//! Parses decimal numbers exactly, since a float could move a time by a millisecond.

use std::ops::Range;

use crate::options::values::TimeUnit;

/// The units that a number can have, in the order of their discriminants.
pub(crate) const UNITS: [TimeUnit; 4] =
    [TimeUnit::Seconds, TimeUnit::Milliseconds, TimeUnit::Microseconds, TimeUnit::Nanoseconds];

/// The years 1980 to 2100. They span less than a factor of 1,000, so no number fits two units.
const PLAUSIBLE_SECONDS: Range<u64> = 315_532_800..4_102_444_800;

/// A number of 0 or more, to three decimal places.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Number {
    pub whole: u64,
    pub thousandths: u16,
    /// Whether it is written as Excel writes a long number whose digits it dropped: `1.63797E+12`.
    pub looks_rounded: bool,
}

impl From<u64> for Number {
    fn from(whole: u64) -> Self {
        Self { whole, thousandths: 0, looks_rounded: false }
    }
}

impl Number {
    #[inline(always)]
    pub fn parse(cell: &[u8]) -> Option<Self> {
        let (whole, length) = leading_digits(cell);
        match &cell[length..] {
            _ if length == 0 => None,
            [] => Some(whole.into()),
            [b'.' | b',', fraction @ ..] if length > 3 && is_digits(fraction) => {
                let digit = |place| fraction.get(place).map_or(0, |byte| u16::from(byte - b'0'));
                Some(Self {
                    thousandths: digit(0) * 100 + digit(1) * 10 + digit(2),
                    ..whole.into()
                })
            }
            // This is a date or a time of day.
            [b'-' | b'/' | b':', ..] => None,
            _ => Self::parse_formatted(str::from_utf8(cell).ok()?),
        }
    }

    /// Parses a number that has an exponent, or separators between thousands.
    #[cold]
    fn parse_formatted(text: &str) -> Option<Self> {
        let (mantissa, exponent) = match text.split_once(['e', 'E']) {
            Some((mantissa, exponent)) => (mantissa, exponent.parse::<u8>().ok()?.into()),
            None => (text, 0),
        };
        let mantissa = without_grouping(mantissa);
        let (whole, fraction) = mantissa.split_once(['.', ',']).unwrap_or((&mantissa, ""));
        if !is_digits(whole.as_bytes()) || !is_digits(fraction.as_bytes()) {
            return None;
        }
        let digits = format!("{whole}{fraction:0<width$}", width = exponent + 3);
        let (whole, rest) = digits.split_at(whole.len() + exponent);
        Some(Self {
            whole: whole.parse().ok()?,
            thousandths: rest[..3].parse().ok()?,
            looks_rounded: text.contains("E+") && (1..=5).contains(&fraction.len()),
        })
    }

    /// Returns the unit in which this number is a plausible time, if there is one.
    #[inline]
    pub fn likely_unit(self) -> Option<TimeUnit> {
        let Range { start, end } = PLAUSIBLE_SECONDS;
        let fits = |per_second: &u64| (start * per_second..end * per_second).contains(&self.whole);
        [1, 1_000, 1_000_000, 1_000_000_000].iter().position(fits).map(|index| UNITS[index])
    }

    /// Converts the number from `unit` to milliseconds, rounding down.
    #[inline]
    pub fn ms(self, unit: TimeUnit) -> u64 {
        match unit {
            TimeUnit::Seconds => {
                self.whole.saturating_mul(1_000).saturating_add(self.thousandths.into())
            }
            TimeUnit::Milliseconds | TimeUnit::Mixed | TimeUnit::Excel => self.whole,
            TimeUnit::Microseconds => self.whole / 1_000,
            TimeUnit::Nanoseconds => self.whole / 1_000_000,
        }
    }
}

fn is_digits(bytes: &[u8]) -> bool {
    bytes.iter().all(u8::is_ascii_digit)
}

/// Returns the value and the count of the leading digits. It takes at most 19, which cannot
/// overflow.
#[inline]
fn leading_digits(cell: &[u8]) -> (u64, usize) {
    let cell = &cell[..cell.len().min(19)];
    let mut value = 0;
    let mut length = 0;
    while let Some(eight) = cell[length..].first_chunk().and_then(eight_digits) {
        value = value * 100_000_000 + eight;
        length += 8;
    }
    while let Some(digit @ b'0'..=b'9') = cell.get(length) {
        value = value * 10 + u64::from(digit - b'0');
        length += 1;
    }
    (value, length)
}

/// Reads eight digits in one word, by joining neighbours into pairs, then fours, then eight.
#[inline]
fn eight_digits(bytes: &[u8; 8]) -> Option<u64> {
    let digits = u64::from_le_bytes(*bytes) ^ 0x3030_3030_3030_3030;
    // Adding 0x76 sets the top bit of each byte that is above 9.
    if (digits | digits.wrapping_add(0x7676_7676_7676_7676)) & 0x8080_8080_8080_8080 != 0 {
        return None;
    }
    let pairs = (digits * 10 + (digits >> 8)) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs * 100 + (pairs >> 16)) & 0x0000_ffff_0000_ffff;
    Some((fours & 0xffff) * 10_000 + (fours >> 32))
}

/// Drops separators between thousands. A single point or comma stays, as the decimal mark.
fn without_grouping(text: &str) -> String {
    const SEPARATORS: [char; 7] = [',', '.', ' ', '\u{a0}', '\u{202f}', '\'', '_'];
    let Some(separator) = text.chars().find(|it| SEPARATORS.contains(it)) else {
        return text.to_owned();
    };
    let groups: Vec<_> = text.split(separator).collect();
    let is_group = |group: &&str| group.bytes().take_while(u8::is_ascii_digit).count() == 3;
    let could_be_decimal = groups.len() == 2 && matches!(separator, '.' | ',');
    if groups[0].len() <= 3 && groups[1..].iter().all(is_group) && !could_be_decimal {
        groups.concat()
    } else {
        text.to_owned()
    }
}
