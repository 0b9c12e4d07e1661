//! The layouts of entries and events.

use super::{
    DecodeError, Stored, encode,
    primitives::{read_length, write_length, write_text},
    read_added, runs, stored_enum, write_added,
};
use crate::{
    entry::{Entry, EntryHeader, Salt},
    event::Event,
    format::Format,
    ids::{Actor, MutationId, UnixMs},
    limits::ENTRY_BYTES_MAX,
    types::{Families, FeedKey, Observation},
};

/// This tag precedes an event whose log ids are [runs].
const EVENT_WITH_RUNS: u8 = 0x04;
/// Runs would save a shorter event too little to pay for a copy of it.
const RUNS_EVENT_BYTES_MIN: usize = 512;
/// The tag of an observation that omits what it shares with the observation just before it.
const DELTA_OBSERVATION: u8 = 0x53;
/// The keys of one entry's delta observations total at most this, so that a small entry cannot
/// decode to a huge one.
const DELTA_KEY_BYTES_MAX: usize = ENTRY_BYTES_MAX;

stored_enum!(Event {
    0x01 => TenantCreated,
    0x02 => FormatRaised { format },
    0x03 => ClockRead { now },
    0x05 => InlineSecretsSet { refused },
    0x06 => TokenCreated { token },
    0x07 => TokenRotated { token },
    0x08 => TokenRevoked { name },
    0x09 => FileTokenRevoked { name, hashes },
    0x10 => TableCatalogRegistered { catalog },
    0x11 => TableCatalogUnregistered { name },
    0x12 => DefaultPolicyChanged { policy },
    0x20 => NamespaceCreated { namespace },
    0x21 => NamespacePropertiesChanged { namespace },
    0x22 => NamespacePolicyChanged { namespace },
    0x23 => NamespaceDropped { namespace },
    0x30 => StreamCreateStarted { stream },
    0x31 => StreamCreated { stream },
    0x32 => StreamGrowthStarted { stream, added_log_ids },
    0x33 => StreamGrown { stream },
    0x34 => StreamPropertiesReplaced { stream, previous_logical_name },
    0x35 => StreamPolicyChanged { stream },
    0x36 => StreamDropStarted { stream, log_ids, purge },
    0x37 => StreamDropped { stream },
    0x38 => StreamProtectionChanged { stream },
    0x40 => TombstoneWritten { identifier, retired_log_ids },
    0x41 => PurgeRequested { identifier },
    0x42 => PurgeFinished { identifier },
    0x50 => Declared { declaration },
    0x51 => Observed { observation },
    0x52 => PresenceChanged { key, from, to },
    0x54 => PresenceExplained { evidence },
    0x55 => CalendarSet { calendar },
    0x56 => CalendarRemoved { name },
    0x57 => SilenceAdded { silence },
    0x58 => SilenceEnded { end },
    0x59 => ObserverLost { change },
    0x5a => ObserverReturned { change },
    0x5b => DeclarationConfirmed { key, updated_at },
    0x5c => FeedAhead { key },
    0x60 => LeaseAcquired { consumer, subject, lease },
    0x61 => LeaseRenewed { consumer, expires_at },
    0x62 => LeaseReleased { consumer },
    0x63 => Checkpointed { consumer, checkpoint },
    0x64 => ConsumerRebuilt { consumer },
    0x65 => ConsumerResumed { consumer },
    0x66 => ConsumerRemoved { consumer },
    0x67 => DiagnosticRecorded { follower, severity, index, message },
    0x68 => EntryQuarantined { follower, index, reason },
    0x69 => QuarantineLifted { follower, index },
    0x70 => ProjectionRebuilt { projection, version, generation, through, digest },
    0x71 => HistoryForked { cause, next_log_id, next_fence },
    0x72 => ReplyRecorded { key, receipt },
    0x80 => KvPut { record, previous_lease },
    0x81 => KvDeleted { key, lease },
    0x82 => KvLeaseGranted { lease, key },
    0x83 => KvLeaseEnded { fence, cause },
});

impl Stored for EntryHeader {
    fn write(&self, out: &mut Vec<u8>) {
        let Self { format, ids_in_runs, index, committed_at, families, tenant } = self;
        format.write(out);
        if *format > Format::V1 {
            ids_in_runs.write(out);
        }
        index.write(out);
        committed_at.write(out);
        families.write(out);
        tenant.write(out);
    }

    fn read(input: &mut &[u8]) -> Result<Self, DecodeError> {
        let format = Format::read(input)?;
        Ok(Self {
            format,
            ids_in_runs: read_ids_in_runs(format, input)?,
            index: Stored::read(input)?,
            committed_at: Stored::read(input)?,
            families: Stored::read(input)?,
            tenant: Stored::read(input)?,
        })
    }
}

fn read_ids_in_runs(format: Format, input: &mut &[u8]) -> Result<usize, DecodeError> {
    let count = if format > Format::V1 { usize::read(input)? } else { 0 };
    if count > runs::IDS_MAX {
        return Err(DecodeError::Malformed("its runs hold more log ids than any entry can"));
    }
    Ok(count)
}

/// An entry whose header is unreadable is never decoded, and so counts as its stored size.
pub(crate) fn expanded_bytes(body: &[u8]) -> usize {
    let input = &mut &*body;
    let ids = Format::read(input).and_then(|format| read_ids_in_runs(format, input));
    body.len() + runs::BYTES_PER_ID * ids.unwrap_or(0)
}

/// Returns whether an entry has a salt, without decoding its events.
pub(crate) fn is_salted(body: &[u8]) -> Result<bool, DecodeError> {
    let input = &mut &*body;
    EntryHeader::read(input)?;
    Actor::read(input)?;
    Option::<String>::read(input)?;
    MutationId::read(input)?;
    Ok(Option::<Salt>::read(input)?.is_some())
}

impl Stored for Entry {
    fn write(&self, out: &mut Vec<u8>) {
        let Self { index, committed_at, tenant, actor, reason, mutation_id, salt, format, events } =
            self;
        let mut header = EntryHeader {
            format: *format,
            ids_in_runs: 0,
            index: *index,
            committed_at: *committed_at,
            families: Families::of(events),
            tenant: tenant.clone(),
        };
        let header_start = out.len();
        header.write(out);
        let header_end = out.len();
        actor.write(out);
        reason.write(out);
        mutation_id.write(out);
        salt.write(out);
        header.ids_in_runs = write_events(events, *format, out);
        if header.ids_in_runs > 0 {
            out.splice(header_start..header_end, encode(&header));
        }
    }

    fn read(input: &mut &[u8]) -> Result<Self, DecodeError> {
        let EntryHeader { format, ids_in_runs, index, committed_at, families, tenant } =
            Stored::read(input)?;
        let entry = Self {
            index,
            committed_at,
            tenant,
            actor: Stored::read(input)?,
            reason: Stored::read(input)?,
            mutation_id: Stored::read(input)?,
            salt: Stored::read(input)?,
            format,
            events: read_events(ids_in_runs, input)?,
        };
        if families != Families::of(&entry.events) {
            return Err(DecodeError::Malformed("its families are not those of its events"));
        }
        Ok(entry)
    }
}

/// Returns how many log ids were written as runs.
fn write_events(events: &[Event], format: Format, out: &mut Vec<u8>) -> usize {
    write_length(events.len(), out);
    let mut previous: Option<&Event> = None;
    let mut key_bytes_left = DELTA_KEY_BYTES_MAX;
    let mut ids_in_runs = 0;
    for event in events {
        match (previous, event) {
            (Some(Event::Observed { observation: previous }), Event::Observed { observation })
                if previous.observed_at == observation.observed_at
                    && observation.key.bytes() <= key_bytes_left =>
            {
                key_bytes_left -= observation.key.bytes();
                DELTA_OBSERVATION.write(out);
                write_key_delta(&previous.key, &observation.key, out);
                write_measurements(observation, out);
            }
            _ if format > Format::V1 => ids_in_runs += write_with_runs_if_shorter(event, out),
            _ => event.write(out),
        }
        previous = Some(event);
    }
    ids_in_runs
}

/// Returns how many log ids were written as runs.
fn write_with_runs_if_shorter(event: &Event, out: &mut Vec<u8>) -> usize {
    let start = out.len();
    event.write(out);
    let plain_bytes = out.len() - start;
    if plain_bytes < RUNS_EVENT_BYTES_MIN {
        return 0;
    }
    let mut packed = event.clone();
    let count = runs::pack(&mut packed);
    if count == 0 {
        return 0;
    }
    let packed = encode(&packed);
    if 1 + packed.len() >= plain_bytes {
        return 0;
    }
    out.truncate(start);
    EVENT_WITH_RUNS.write(out);
    out.extend(packed);
    count
}

fn read_events(mut ids_in_runs: usize, input: &mut &[u8]) -> Result<Vec<Event>, DecodeError> {
    let count = read_length(input)?;
    let mut events = Vec::with_capacity(count.min(1024));
    let mut key_bytes_left = DELTA_KEY_BYTES_MAX;
    for _ in 0..count {
        let event = match (input.split_first(), events.last()) {
            (Some((&EVENT_WITH_RUNS, rest)), _) => {
                *input = rest;
                let mut event = Event::read(input)?;
                runs::unpack(&mut event, &mut ids_in_runs)?;
                event
            }
            (Some((&DELTA_OBSERVATION, rest)), Some(Event::Observed { observation: previous })) => {
                *input = rest;
                let key = read_key_delta(&previous.key, input)?;
                let too_much =
                    DecodeError::Malformed("its observations repeat too much of their keys");
                key_bytes_left = key_bytes_left.checked_sub(key.bytes()).ok_or(too_much)?;
                Event::Observed {
                    observation: read_measurements(key, previous.observed_at, input)?,
                }
            }
            (Some((&DELTA_OBSERVATION, _)), _) => {
                return Err(DecodeError::Malformed("an observation follows none"));
            }
            _ => Event::read(input)?,
        };
        events.push(event);
    }
    if ids_in_runs > 0 {
        return Err(DecodeError::Malformed("its runs hold fewer log ids than its header says"));
    }
    Ok(events)
}

/// Writes a byte whose low four bits say which fields differ from `previous`, and then those
/// fields.
fn write_key_delta(previous: &FeedKey, key: &FeedKey, out: &mut Vec<u8>) {
    let mask_offset = out.len();
    out.push(0);
    for (bit, (old, new)) in previous.fields().into_iter().zip(key.fields()).enumerate() {
        if old != new {
            out[mask_offset] |= 1 << bit;
            write_text(new, out);
        }
    }
}

fn read_key_delta(previous: &FeedKey, input: &mut &[u8]) -> Result<FeedKey, DecodeError> {
    let mask = u8::read(input)?;
    let mut field = |bit: usize| match mask & (1 << bit) {
        0 => Ok(previous.fields()[bit].to_owned()),
        _ => String::read(input),
    };
    Ok(FeedKey::new(field(0)?, field(1)?, field(2)?, field(3)?))
}

/// Event times are stored as distances back from `observed_at`, which are short.
fn write_measurements(observation: &Observation, out: &mut Vec<u8>) {
    let origin = observation.observed_at.unwrap_or_default().get();
    for time in [observation.first_seen_ms, observation.last_seen_ms] {
        origin.wrapping_sub(time.get()).cast_signed().write(out);
    }
    observation.row_count.write(out);
    write_added(0, &observation.open_time, out);
    observation.measured_cadence_ms.write(out);
}

fn read_measurements(
    key: FeedKey,
    observed_at: Option<UnixMs>,
    input: &mut &[u8],
) -> Result<Observation, DecodeError> {
    let origin = observed_at.unwrap_or_default().get();
    let time = |distance: i64| UnixMs::new(origin.wrapping_sub(distance.cast_unsigned()));
    Ok(Observation {
        key,
        observed_at,
        first_seen_ms: time(Stored::read(input)?),
        last_seen_ms: time(Stored::read(input)?),
        row_count: Stored::read(input)?,
        open_time: read_added(0, input)?,
        measured_cadence_ms: Stored::read(input)?,
    })
}

impl Stored for Observation {
    fn write(&self, out: &mut Vec<u8>) {
        self.key.write(out);
        self.observed_at.write(out);
        write_measurements(self, out);
    }

    fn read(input: &mut &[u8]) -> Result<Self, DecodeError> {
        read_measurements(Stored::read(input)?, Stored::read(input)?, input)
    }
}
