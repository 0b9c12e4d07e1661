//! Splits a written date and time into its numbers. Calendars and zones are left to `jiff`.
//!
//! One pass covers every notation, where a list of `strptime` formats would be tried row by row.

use jiff::{
    civil::{Date, DateTime, Time},
    tz::Offset,
};

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const WEEKDAYS: [&str; 7] =
    ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

/// How much a written date says about which number is the day and which the month.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DateNotation {
    /// The year comes first, or the month has a name. [`WrittenTime::day_first`] gives the date.
    Unambiguous,
    /// The date is like 01.02.2024, which has the day first wherever it is customary.
    Dotted,
    /// The date is like 01/02/2024, which may have the day or the month first.
    Ambiguous,
}

/// The numbers of a date. Unless the notation is unambiguous, `day` and `month` may be swapped.
#[derive(Clone, Copy, Debug)]
struct DateParts {
    notation: DateNotation,
    year: u32,
    month: u32,
    day: u32,
}

impl DateParts {
    fn unambiguous(year: u32, month: u32, day: u32) -> Self {
        Self { notation: DateNotation::Unambiguous, year, month, day }
    }
}

/// A date as it was written, with its time of day and its offset from UTC if it gave them.
#[derive(Clone, Copy, Debug)]
pub struct WrittenTime {
    date: DateParts,
    time: Time,
    offset: Option<Offset>,
}

impl WrittenTime {
    /// Parses any of the usual notations. It does not check that the date exists.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let mut scanner = Scanner { rest: text };
        let date = scanner.date()?;
        scanner.skip(b"TtD ,_-");
        let has_time = scanner.rest.first().is_some_and(u8::is_ascii_digit);
        let time = if has_time { scanner.time()? } else { Time::MIN };
        scanner.skip(b" ");
        let offset = if scanner.rest.is_empty() { None } else { Some(parse_offset(scanner.rest)?) };
        Some(Self { date, time, offset })
    }

    /// Returns how the date was written.
    #[inline]
    pub fn notation(&self) -> DateNotation {
        self.date.notation
    }

    /// Returns the offset from UTC, if the text gave one.
    #[inline]
    pub fn offset(&self) -> Option<Offset> {
        self.offset
    }

    /// Reads 01/02/2024 as the first of February. Returns `None` if there is no such date.
    #[inline]
    pub fn day_first(&self) -> Option<DateTime> {
        self.on(self.date.month, self.date.day)
    }

    /// Reads 01/02/2024 as the second of January. Returns `None` if there is no such date.
    #[inline]
    pub fn month_first(&self) -> Option<DateTime> {
        self.on(self.date.day, self.date.month)
    }

    #[inline]
    fn on(&self, month: u32, day: u32) -> Option<DateTime> {
        let year = self.date.year.try_into().ok()?;
        let date = Date::new(year, month.try_into().ok()?, day.try_into().ok()?).ok()?;
        Some(date.to_datetime(self.time))
    }
}

/// Returns whether `text` is a date, with no time of day.
pub fn is_date(text: &[u8]) -> bool {
    let mut scanner = Scanner { rest: text };
    scanner.date().is_some() && scanner.rest.is_empty()
}

/// Returns whether `text` is like `10:30:00`, with no date.
pub fn is_time_of_day(text: &[u8]) -> bool {
    text.iter().take(3).any(|byte| *byte == b':') && Scanner { rest: text }.time().is_some()
}

/// Parses `Z`, `UTC`, `+09`, `+0900`, `+09:00` or `UTC+9`, and ignores a zone's name after it.
pub fn parse_offset(text: &[u8]) -> Option<Offset> {
    let mut scanner = Scanner { rest: text };
    let word = scanner.word();
    let is_utc = [&b"z"[..], b"utc", b"gmt"].iter().any(|utc| word.eq_ignore_ascii_case(utc));
    let seconds = match scanner.eat(b"+-") {
        None if is_utc => 0,
        Some(sign) if is_utc || word.is_empty() => {
            let (hours, minutes) = match scanner.number()? {
                (hhmm, 4) => (hhmm / 100, hhmm % 100),
                (hours, 1 | 2) if scanner.eat(b":").is_some() => (hours, scanner.two_digits()?),
                (hours, 1 | 2) => (hours, 0),
                _ => return None,
            };
            if minutes >= 60 {
                return None;
            }
            let seconds = i32::try_from(hours * 3600 + minutes * 60).ok()?;
            if sign == b'-' { -seconds } else { seconds }
        }
        _ => return None,
    };
    scanner.skip(b" ");
    let rest = scanner.rest;
    let is_name_or_nothing = matches!(rest, [b'[', .., b']'] | [b'(', .., b')'])
        || (rest.len() <= 5 && rest.iter().all(u8::is_ascii_uppercase));
    if !is_name_or_nothing {
        return None;
    }
    Offset::from_seconds(seconds).ok()
}

/// Consumes text from the left. Each method takes what it is named for, or returns `None`.
struct Scanner<'a> {
    rest: &'a [u8],
}

impl<'a> Scanner<'a> {
    fn date(&mut self) -> Option<DateParts> {
        if self.rest.first()?.is_ascii_alphabetic() {
            return self.date_starting_with_name();
        }
        if self.rest.len() >= 8 && self.rest[..8].iter().all(u8::is_ascii_digit) {
            return self.date_without_separators();
        }
        let (first, first_digits) = self.number()?;
        let separator = self.eat(b"-/. ");
        let has_month_name = self.rest.first()?.is_ascii_alphabetic();
        let month = if has_month_name { self.month_name()? } else { self.short_number()? };
        if self.eat(b"-/. ") != separator && !has_month_name {
            return None;
        }
        if first_digits == 4 {
            return Some(DateParts::unambiguous(first, month, self.short_number()?));
        }
        if first_digits > 2 {
            return None;
        }
        let notation = match separator {
            _ if has_month_name => DateNotation::Unambiguous,
            Some(b'.') => DateNotation::Dotted,
            Some(b'/') => DateNotation::Ambiguous,
            // The year must have four digits, since 24-03-15 could also start with the year.
            Some(b'-') if self.rest.get(..4)?.iter().all(u8::is_ascii_digit) => {
                DateNotation::Ambiguous
            }
            _ => return None,
        };
        Some(DateParts { notation, year: self.year()?, month, day: first })
    }

    /// Takes a date such as `March 15, 2024` or `Fri, 15 Mar 2024`.
    fn date_starting_with_name(&mut self) -> Option<DateParts> {
        let word = self.word();
        self.skip(b"., -");
        let is_weekday = number_of_name(&WEEKDAYS, word).is_some();
        if is_weekday && self.rest.first()?.is_ascii_digit() {
            return self.date();
        }
        let month = if is_weekday { self.month_name()? } else { number_of_name(&MONTHS, word)? };
        let day = self.short_number()?;
        // This skips the suffix of "1st" or "15th".
        self.word();
        self.skip(b", -");
        Some(DateParts::unambiguous(self.year()?, month, day))
    }

    /// Takes a date such as `20240315`.
    fn date_without_separators(&mut self) -> Option<DateParts> {
        let year = self.fixed_digits(4)?;
        let month = self.fixed_digits(2)?;
        let day = self.fixed_digits(2)?;
        (1970..2100).contains(&year).then_some(DateParts::unambiguous(year, month, day))
    }

    fn month_name(&mut self) -> Option<u32> {
        let month = number_of_name(&MONTHS, self.word())?;
        self.skip(b"., ");
        Some(month)
    }

    fn year(&mut self) -> Option<u32> {
        match self.number()? {
            (year, 4) => Some(year),
            (year, 2) => Some(year + if year < 70 { 2000 } else { 1900 }),
            _ => None,
        }
    }

    fn time(&mut self) -> Option<Time> {
        let (mut hour, minute, second) = match self.number()? {
            (hhmmss, 6) => (hhmmss / 10_000, hhmmss / 100 % 100, hhmmss % 100),
            (hhmm, 4) => (hhmm / 100, hhmm % 100, 0),
            (with_ms, 9) => {
                let hhmmss = with_ms / 1000;
                return time_of(hhmmss / 10_000, hhmmss / 100 % 100, hhmmss % 100, with_ms % 1000);
            }
            (hour, 1 | 2) => {
                self.eat(b":")?;
                let minute = self.two_digits()?;
                let second = if self.eat(b":").is_some() { self.two_digits()? } else { 0 };
                (hour, minute, second)
            }
            _ => return None,
        };
        let mut ms = 0;
        if self.eat(b".,").is_some() {
            let digits = self.take_while(u8::is_ascii_digit);
            ms = decimal_value(digits.iter().chain(b"000").take(3));
        }
        self.skip(b" ");
        // Some locales put a narrow no-break space before AM or PM.
        self.rest = self.rest.strip_prefix("\u{202f}".as_bytes()).unwrap_or(self.rest);
        if let [half @ (b'a' | b'A' | b'p' | b'P'), b'm' | b'M', rest @ ..] = self.rest {
            if hour > 12 {
                return None;
            }
            let is_afternoon = half.eq_ignore_ascii_case(&b'p');
            hour = hour % 12 + if is_afternoon { 12 } else { 0 };
            self.rest = rest;
        }
        time_of(hour, minute, second, ms)
    }

    /// Takes a run of up to nine digits, and returns its value and its length.
    fn number(&mut self) -> Option<(u32, usize)> {
        let digits = self.take_while(u8::is_ascii_digit);
        if digits.is_empty() || digits.len() > 9 {
            return None;
        }
        Some((decimal_value(digits), digits.len()))
    }

    fn short_number(&mut self) -> Option<u32> {
        self.number().filter(|(_, length)| *length <= 2).map(|(number, _)| number)
    }

    fn two_digits(&mut self) -> Option<u32> {
        self.number().filter(|(_, length)| *length == 2).map(|(number, _)| number)
    }

    /// Takes `length` bytes, which the caller has checked to be digits.
    fn fixed_digits(&mut self, length: usize) -> Option<u32> {
        self.rest.split_off(..length).map(decimal_value)
    }

    fn word(&mut self) -> &'a [u8] {
        self.take_while(u8::is_ascii_alphabetic)
    }

    fn eat(&mut self, any_of: &[u8]) -> Option<u8> {
        let (first, rest) = self.rest.split_first()?;
        let found = any_of.iter().find(|byte| *byte == first)?;
        self.rest = rest;
        Some(*found)
    }

    fn skip(&mut self, any_of: &[u8]) {
        while self.eat(any_of).is_some() {}
    }

    fn take_while(&mut self, is_wanted: impl Fn(&u8) -> bool) -> &'a [u8] {
        let length = self.rest.iter().take_while(|byte| is_wanted(byte)).count();
        let (taken, rest) = self.rest.split_at(length);
        self.rest = rest;
        taken
    }
}

fn decimal_value<'a>(digits: impl IntoIterator<Item = &'a u8>) -> u32 {
    digits.into_iter().fold(0, |value, digit| value * 10 + u32::from(digit - b'0'))
}

fn time_of(hour: u32, minute: u32, second: u32, ms: u32) -> Option<Time> {
    // A leap second counts as the second before it.
    let second = if second == 60 { 59 } else { second };
    let [hour, minute, second] = [hour, minute, second].map(|part| i8::try_from(part).ok());
    Time::new(hour?, minute?, second?, i32::try_from(ms * 1_000_000).ok()?).ok()
}

/// Returns the position, from 1, of the name that `word` spells or abbreviates.
fn number_of_name(names: &[&str], word: &[u8]) -> Option<u32> {
    if word.len() < 3 {
        return None;
    }
    let starts_with_word = |name: &str| {
        name.as_bytes().get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word))
    };
    (1..).zip(names).find(|(_, name)| starts_with_word(name)).map(|(number, _)| number)
}
