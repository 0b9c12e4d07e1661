//! Splits a written date and time into its numbers. Calendars and zones are left to `jiff`.
//!
//! One pass covers every spelling, where a list of `strptime` formats would be tried row by row.

use jiff::{
    civil::{Date, DateTime, Time},
    tz::Offset,
};

use super::TimeFault;
use crate::DateOrder;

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

#[derive(Clone, Copy)]
enum Spelling {
    /// The year comes first, or the month has a name.
    Clear,
    /// 01.02.2024, which is day first wherever it is customary.
    Dotted,
    /// 01/02/2024.
    Ambiguous,
}

/// The year, then the day and the month, or else the other way round if the spelling allows.
type Day = (Spelling, u32, [u32; 2]);

pub(super) struct Written {
    day: Day,
    time: Time,
    pub offset: Option<Offset>,
}

impl Written {
    pub fn parse(cell: &[u8]) -> Option<Self> {
        let mut text = Cursor(cell);
        let day = text.day()?;
        text.skip(b"Tt ,_-");
        let time =
            if text.0.first().is_some_and(u8::is_ascii_digit) { text.time()? } else { Time::MIN };
        text.skip(b" ");
        let offset = if text.0.is_empty() { None } else { Some(parse_offset(text.0)?) };
        Some(Self { day, time, offset })
    }

    /// The order to read this in, unless only the rest of the file can tell.
    pub fn order(&self, given: Option<DateOrder>) -> Option<DateOrder> {
        match self.day.0 {
            Spelling::Clear => Some(DateOrder::DayFirst),
            Spelling::Dotted => given.or(Some(DateOrder::DayFirst)),
            Spelling::Ambiguous => given,
        }
    }

    pub fn in_order(&self, order: DateOrder) -> Result<DateTime, TimeFault> {
        let (_, year, [first, second]) = self.day;
        let (day, month) =
            if order == DateOrder::DayFirst { (first, second) } else { (second, first) };
        let date =
            || Date::new(year.try_into().ok()?, month.try_into().ok()?, day.try_into().ok()?).ok();
        Ok(date().ok_or(TimeFault::NoSuchDate)?.to_datetime(self.time))
    }
}

/// Whether `cell` is like `10:30:00`, with no date.
pub(crate) fn is_time_of_day(cell: &[u8]) -> bool {
    cell.iter().take(3).any(|byte| *byte == b':') && Cursor(cell).time().is_some()
}

/// Parses `Z`, `UTC`, `+09`, `+0900`, `+09:00` or `UTC+9`, and ignores a zone's name after it.
pub(crate) fn parse_offset(cell: &[u8]) -> Option<Offset> {
    let mut text = Cursor(cell);
    let word = text.word();
    let is_utc = [&b"z"[..], b"utc", b"gmt"].iter().any(|utc| word.eq_ignore_ascii_case(utc));
    let seconds = match text.eat(b"+-") {
        None if is_utc => 0,
        Some(sign) if is_utc || word.is_empty() => {
            let (hours, minutes) = match text.number()? {
                (both, 4) => (both / 100, both % 100),
                (hours, 1 | 2) if text.eat(b":").is_some() => (hours, text.two_digits()?),
                (hours, 1 | 2) => (hours, 0),
                _ => return None,
            };
            let seconds =
                i32::try_from(hours * 3600 + minutes * 60).ok().filter(|_| minutes < 60)?;
            if sign == b'-' { -seconds } else { seconds }
        }
        _ => return None,
    };
    text.skip(b" ");
    let is_name = matches!(text.0, [b'[', .., b']'] | [b'(', .., b')'])
        || (text.0.len() <= 5 && text.0.iter().all(u8::is_ascii_uppercase));
    Offset::from_seconds(seconds).ok().filter(|_| is_name)
}

struct Cursor<'a>(&'a [u8]);

impl<'a> Cursor<'a> {
    fn day(&mut self) -> Option<Day> {
        if self.0.first()?.is_ascii_alphabetic() {
            let word = self.word();
            self.skip(b"., -");
            return match named(&WEEKDAYS, word) {
                Some(_) if self.0.first()?.is_ascii_digit() => self.day(),
                Some(_) => self.month_name().and_then(|month| self.after_month_name(month)),
                None => self.after_month_name(named(&MONTHS, word)?),
            };
        }
        if self.0.len() >= 8 && self.0[..8].iter().all(u8::is_ascii_digit) {
            let (year, month, day) = (self.fixed(4)?, self.fixed(2)?, self.fixed(2)?);
            return (1970..2100).contains(&year).then_some((Spelling::Clear, year, [day, month]));
        }
        let (first, length) = self.number()?;
        let separator = self.eat(b"-/. ");
        let month_name = self.0.first()?.is_ascii_alphabetic();
        let second = if month_name { self.month_name()? } else { self.short_number()? };
        if self.eat(b"-/. ") != separator && !month_name {
            return None;
        }
        if length == 4 {
            return Some((Spelling::Clear, first, [self.short_number()?, second]));
        }
        let spelling = match separator {
            _ if length > 2 => return None,
            _ if month_name => Spelling::Clear,
            Some(b'.') => Spelling::Dotted,
            Some(b'/') => Spelling::Ambiguous,
            // 24-03-15 could also start with the year.
            Some(b'-') if self.0.get(..4)?.iter().all(u8::is_ascii_digit) => Spelling::Ambiguous,
            _ => return None,
        };
        Some((spelling, self.year()?, [first, second]))
    }

    fn month_name(&mut self) -> Option<u32> {
        let month = named(&MONTHS, self.word())?;
        self.skip(b"., ");
        Some(month)
    }

    fn after_month_name(&mut self, month: u32) -> Option<Day> {
        let day = self.short_number()?;
        self.word(); // As in "1st".
        self.skip(b", -");
        Some((Spelling::Clear, self.year()?, [day, month]))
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
            (all, 6) => (all / 10_000, all / 100 % 100, all % 100),
            (both, 4) => (both / 100, both % 100, 0),
            (all, 9) => {
                return clock(all / 10_000_000, all / 100_000 % 100, all / 1000 % 100, all % 1000);
            }
            (hour, 1 | 2) => {
                self.eat(b":")?;
                let minute = self.two_digits()?;
                (hour, minute, if self.eat(b":").is_some() { self.two_digits()? } else { 0 })
            }
            _ => return None,
        };
        let mut ms = 0;
        if self.eat(b".,").is_some() {
            let digits = self.take_while(u8::is_ascii_digit);
            ms = value(digits.iter().chain(b"000").take(3));
        }
        self.skip(b" ");
        self.0 = self.0.strip_prefix("\u{202f}".as_bytes()).unwrap_or(self.0);
        if let [half @ (b'a' | b'A' | b'p' | b'P'), b'm' | b'M', rest @ ..] = self.0 {
            let afternoon = if half.eq_ignore_ascii_case(&b'p') { 12 } else { 0 };
            hour = (hour <= 12).then_some(hour % 12 + afternoon)?;
            self.0 = rest;
        }
        clock(hour, minute, second, ms)
    }

    /// A run of up to nine digits, and its length.
    fn number(&mut self) -> Option<(u32, usize)> {
        let digits = self.take_while(u8::is_ascii_digit);
        (1..=9).contains(&digits.len()).then(|| (value(digits), digits.len()))
    }

    fn short_number(&mut self) -> Option<u32> {
        self.number().filter(|(_, length)| *length <= 2).map(|(number, _)| number)
    }

    fn two_digits(&mut self) -> Option<u32> {
        self.number().filter(|(_, length)| *length == 2).map(|(number, _)| number)
    }

    fn fixed(&mut self, length: usize) -> Option<u32> {
        Cursor(self.0.split_off(..length)?).number().map(|(number, _)| number)
    }

    fn word(&mut self) -> &'a [u8] {
        self.take_while(u8::is_ascii_alphabetic)
    }

    fn eat(&mut self, any_of: &[u8]) -> Option<u8> {
        let (first, rest) =
            self.0.split_first().filter(|(it, _)| any_of.iter().any(|one| one == *it))?;
        self.0 = rest;
        Some(*first)
    }

    fn skip(&mut self, any_of: &[u8]) {
        while self.eat(any_of).is_some() {}
    }

    fn take_while(&mut self, wanted: impl Fn(&u8) -> bool) -> &'a [u8] {
        let (taken, rest) = self.0.split_at(self.0.iter().take_while(|it| wanted(it)).count());
        self.0 = rest;
        taken
    }
}

fn value<'a>(digits: impl IntoIterator<Item = &'a u8>) -> u32 {
    digits.into_iter().fold(0, |value, digit| value * 10 + u32::from(digit - b'0'))
}

fn clock(hour: u32, minute: u32, second: u32, ms: u32) -> Option<Time> {
    let second = if second == 60 { 59 } else { second }; // A leap second.
    let [hour, minute, second] = [hour, minute, second].map(|part| i8::try_from(part).ok());
    Time::new(hour?, minute?, second?, i32::try_from(ms * 1_000_000).ok()?).ok()
}

/// The number, from 1, of the name that `word` spells or abbreviates.
fn named(names: &[&str], word: &[u8]) -> Option<u32> {
    let starts = |name: &str| {
        name.as_bytes().get(..word.len()).is_some_and(|it| it.eq_ignore_ascii_case(word))
    };
    (1..).zip(names).find(|(_, name)| word.len() >= 3 && starts(name)).map(|(number, _)| number)
}
