//! Event rows from JSON Lines and JSON arrays. Only the wanted values of a record are kept.

use std::{borrow::Cow, fmt};

use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::{
    chunks::{Chunks, Format},
    count_lines,
    json_values::{Framing, Members, cell, describe, is_unfinished, without_non_finite},
};
use crate::{
    Column, Field,
    fault::{Fault, quoted},
    file::Job,
    layout::{Layout, Offered, names_time},
    summary::{FeedId, Sink, Tally},
};

/// The first records may be acknowledgements that lack the fields of an event.
const SAMPLE_RECORDS: usize = 8;
const SAMPLE_COLUMNS: usize = 512;
const SAMPLE_DEPTH: usize = 3;

/// The identity fields, the time and the date.
const SLOTS: usize = 6;
const TIME: usize = Field::Time as usize;
const DATE: usize = 5;
type Values<'a> = [Option<&'a RawValue>; SLOTS];

pub(super) fn read(mut chunks: Chunks, framing: Framing, job: &Job) -> Result<Tally, Fault> {
    let line_end = chunks.line_end();
    chunks.fill_records(|text| framing.whole_records(&text[framing.opening(text)..]))?;
    let opening = framing.opening(chunks.head());
    let first_line = 1 + count_lines(&chunks.head()[..opening], line_end);
    chunks.skip(opening);

    let head = without_non_finite(chunks.head());
    let records: Vec<_> =
        framing.records(&head, first_line, line_end).take(SAMPLE_RECORDS).collect();
    let mut sample = Sample::default();
    let mut header_length = 0;
    for (number, (_, text)) in records.iter().enumerate() {
        let Ok(Members(members)) = serde_json::from_slice(text) else { continue };
        let names = || members.iter().map(|(name, value)| name.is_none().then(|| cell(value)));
        if number == 0 && names().flatten().any(|name| names_time(&name, job.context.options)) {
            sample.header = names().flatten().map(Cow::into_owned).collect();
            header_length = text.as_ptr_range().end.addr() - head.as_ptr().addr();
        } else {
            sample.add(&[], members);
        }
    }
    let Some(&(line, first)) = records.get(usize::from(header_length > 0)) else {
        return Ok(chunks.without_rows(false));
    };
    if sample.columns.is_empty() {
        match serde_json::from_slice::<Members>(first) {
            Err(_) if records.len() == 1 && is_unfinished(first) => {
                return Ok(chunks.without_rows(true));
            }
            Err(error) => return Err(Fault::new(describe(&error)).at(line)),
            Ok(_) => {}
        }
    }
    sample.add_mapped(job, &records);
    let layout = Layout::resolve(&sample.columns, job.from_path, job.context.options)
        .map_err(|it| it.at(line))?;
    let format = Json::new(framing, line_end, layout, &sample);
    chunks.skip(header_length);
    Ok(chunks.read(&format, job))
}

/// The values that the first records have, by path.
#[derive(Default)]
struct Sample {
    /// The first record, if it is an array of names.
    header: Vec<String>,
    columns: Vec<Offered>,
    paths: Vec<Vec<String>>,
}

impl Sample {
    /// Nested values come after the others, so that a position counts a record's own members.
    fn add(&mut self, parent: &[String], members: Vec<(Option<String>, &RawValue)>) {
        let mut nested = Vec::new();
        for (index, (key, value)) in members.into_iter().enumerate().take(SAMPLE_COLUMNS) {
            let path = [parent, &[key.clone().unwrap_or_else(|| index.to_string())]].concat();
            let is_nested = value.get().starts_with(['{', '[']);
            let name = if key.is_none() && parent.is_empty() {
                self.header.get(index).cloned()
            } else {
                Some(path.join("."))
            };
            self.offer(name, &path, if is_nested { Cow::default() } else { cell(value) });
            if value.get().starts_with('{') && path.len() < SAMPLE_DEPTH {
                nested.push((path, value));
            }
        }
        for (path, value) in nested {
            if let Ok(Members(members)) = serde_json::from_str(value.get()) {
                self.add(&path, members);
            }
        }
    }

    /// Adds what `--column` names inside arrays or deep down, such as `data.0.s` or `data[0].s`.
    fn add_mapped(&mut self, job: &Job, records: &[(u64, &[u8])]) {
        for mapping in &job.context.options.columns {
            let Column::Name(name) = &mapping.source else { continue };
            if self.columns.iter().any(|column| column.name.as_ref() == Some(name)) {
                continue;
            }
            let steps = name.split(['.', '[', ']']).filter(|step| !step.is_empty());
            let path: Vec<_> = steps.take(64).map(str::to_owned).collect();
            let mut wanted = Wanted::default();
            wanted.insert(&path, 0);
            if let Some(value) = records.iter().find_map(|(_, text)| wanted.pick(text).ok()?[0]) {
                self.columns.push(Offered {
                    name: Some(name.clone()),
                    sample: cell(value).as_bytes().into(),
                });
                self.paths.push(path);
            }
        }
    }

    fn offer(&mut self, name: Option<String>, path: &[String], value: Cow<str>) {
        match self.paths.iter().position(|known| known == path) {
            Some(known) if self.columns[known].sample.is_empty() => {
                self.columns[known].sample = value.as_bytes().into()
            }
            None if self.paths.len() < SAMPLE_COLUMNS => {
                self.columns.push(Offered { name, sample: value.as_bytes().into() });
                self.paths.push(path.to_vec());
            }
            _ => {}
        }
    }
}

struct Json {
    framing: Framing,
    line_end: u8,
    layout: Layout,
    wanted: Wanted,
    time_name: String,
}

impl Json {
    fn new(framing: Framing, line_end: u8, layout: Layout, sample: &Sample) -> Self {
        let mut wanted = Wanted::default();
        let columns = layout.identity.into_iter().chain([Some(layout.time), layout.date]);
        for (slot, column) in columns.enumerate() {
            if let Some(column) = column {
                wanted.insert(&sample.paths[column], slot);
            }
        }
        let name = sample.columns[layout.time].name.as_ref();
        let time_name = name.map_or(format!("item {}", layout.time + 1), quoted);
        Self { framing, line_end, layout, wanted, time_name }
    }
}

impl Format for Json {
    fn layout(&self) -> &Layout {
        &self.layout
    }

    fn whole_records(&self, text: &[u8]) -> usize {
        self.framing.whole_records(text)
    }

    fn parse(&self, text: &[u8], line: u64, sink: &mut Sink) {
        for (line, record) in self.framing.records(&without_non_finite(text), line, self.line_end) {
            let cells = match self.wanted.pick(record) {
                Ok(values) if values[TIME].is_some() => values.map(|value| value.map(cell)),
                Ok(_) => {
                    sink.unreadable_row(line, || format!("the record has no {}", self.time_name));
                    continue;
                }
                Err(error) => {
                    sink.unreadable_row(line, || describe(&error));
                    continue;
                }
            };
            let bytes = |slot: usize| cells[slot].as_deref().unwrap_or_default().as_bytes();
            let time: Cow<[u8]> = match cells[DATE] {
                Some(_) => [bytes(DATE), bytes(TIME)].join(&b' ').into(),
                None => bytes(TIME).into(),
            };
            sink.row(line, [0, 1, 2, 3].map(bytes), sink.context.times.read(&time), &time);
        }
    }

    fn is_half_written(&self, tail: &[u8], _: &[FeedId], _: &Job) -> bool {
        match self.framing.records(tail, 1, self.line_end).next() {
            Some((_, record)) => is_unfinished(record),
            None => self.framing == Framing::Array && !tail.trim_ascii().ends_with(b"]"),
        }
    }
}

/// A tree of the paths to read.
#[derive(Default)]
struct Wanted {
    /// The slots that this value fills.
    slots: Vec<usize>,
    members: Vec<Member>,
}

struct Member {
    key: String,
    /// The key as an index into an array, from 0.
    index: Option<usize>,
    wanted: Wanted,
}

impl Wanted {
    fn insert(&mut self, path: &[String], slot: usize) {
        let Some((key, rest)) = path.split_first() else { return self.slots.push(slot) };
        let known =
            self.members.iter().position(|member| member.key == *key).unwrap_or_else(|| {
                self.members.push(Member {
                    key: key.clone(),
                    index: key.parse().ok(),
                    wanted: Self::default(),
                });
                self.members.len() - 1
            });
        self.members[known].wanted.insert(rest, slot);
    }

    fn pick<'a>(&self, record: &'a [u8]) -> serde_json::Result<Values<'a>> {
        let mut values = Values::default();
        match str::from_utf8(record) {
            // Checking the text once is quicker than checking each string in it.
            Ok(text) => self.pick_from(serde_json::Deserializer::from_str(text), &mut values)?,
            Err(_) => self.pick_from(serde_json::Deserializer::from_slice(record), &mut values)?,
        }
        Ok(values)
    }

    fn pick_from<'a>(
        &self,
        mut json: serde_json::Deserializer<impl serde_json::de::Read<'a>>,
        values: &mut Values<'a>,
    ) -> serde_json::Result<()> {
        json.deserialize_any(Picker { wanted: self, values })?;
        json.end()
    }

    fn take<'a>(&self, value: &'a RawValue, values: &mut Values<'a>) -> serde_json::Result<()> {
        if !value.get().starts_with(['{', '[']) {
            self.slots.iter().for_each(|slot| values[*slot] = Some(value));
        } else if !self.members.is_empty() {
            self.pick_from(serde_json::Deserializer::from_str(value.get()), values)?;
        }
        Ok(())
    }
}

struct Picker<'w, 'a> {
    wanted: &'w Wanted,
    values: &'w mut Values<'a>,
}

impl<'de> Visitor<'de> for Picker<'_, 'de> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a record")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(wanted) = map.next_key_seed(Key(self.wanted))? {
            match wanted {
                Some(wanted) => {
                    wanted.take(map.next_value()?, self.values).map_err(serde::de::Error::custom)?
                }
                None => drop(map.next_value::<IgnoredAny>()?),
            }
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let mut index = 0;
        while let Some(item) = items.next_element()? {
            if let Some(member) = self.wanted.members.iter().find(|it| it.index == Some(index)) {
                member.wanted.take(item, self.values).map_err(serde::de::Error::custom)?;
            }
            index += 1;
        }
        Ok(())
    }
}

/// Looks a key up without copying it. Case matters: exchanges use both `s` and `S`.
struct Key<'w>(&'w Wanted);

impl<'de, 'w> DeserializeSeed<'de> for Key<'w> {
    type Value = Option<&'w Wanted>;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        deserializer.deserialize_str(self)
    }
}

impl<'w> Visitor<'_> for Key<'w> {
    type Value = Option<&'w Wanted>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a key")
    }

    fn visit_str<E>(self, key: &str) -> Result<Self::Value, E> {
        Ok(self.0.members.iter().find(|member| member.key == key).map(|member| &member.wanted))
    }
}
