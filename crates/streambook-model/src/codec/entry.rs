//! The layouts of entries and events.

use super::{
    DecodeError, Stored,
    primitives::{read_length, write_length, write_text},
    stored_enum,
};
use crate::{
    entry::{Entry, EntryHeader},
    event::Event,
    ids::UnixMs,
    limits::ENTRY_BYTES_MAX,
    types::{Families, FeedKey, Observation},
};

const ENTRY_FORMAT: u8 = 1;
/// The tag of an observation that omits what it shares with the observation just before it.
const DELTA_OBSERVATION: u8 = 0x53;
/// The keys of one entry's delta observations total at most this, so that a small entry cannot
/// decode to a huge one.
const DELTA_KEY_BYTES_MAX: usize = ENTRY_BYTES_MAX;

stored_enum!(Event {
    0x01 => TenantCreated,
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
    0x40 => TombstoneWritten { identifier, retired_log_ids },
    0x41 => PurgeRequested { identifier },
    0x42 => PurgeFinished { identifier },
    0x50 => Declared { declaration },
    0x51 => Observed { observation },
    0x52 => PresenceChanged { key, from, to },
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
});

impl Stored for EntryHeader {
    fn write(&self, out: &mut Vec<u8>) {
        ENTRY_FORMAT.write(out);
        self.index.write(out);
        self.committed_at.write(out);
        self.families.write(out);
        self.tenant.write(out);
    }

    fn read(input: &mut &[u8]) -> Result<Self, DecodeError> {
        match u8::read(input)? {
            ENTRY_FORMAT => Ok(Self {
                index: Stored::read(input)?,
                committed_at: Stored::read(input)?,
                families: Stored::read(input)?,
                tenant: Stored::read(input)?,
            }),
            tag => Err(DecodeError::UnknownTag { of: "Entry", tag }),
        }
    }
}

impl Stored for Entry {
    fn write(&self, out: &mut Vec<u8>) {
        let Self { index, committed_at, tenant, actor, reason, mutation_id, salt, events } = self;
        let header = EntryHeader {
            index: *index,
            committed_at: *committed_at,
            families: Families::of(events),
            tenant: tenant.clone(),
        };
        header.write(out);
        actor.write(out);
        reason.write(out);
        mutation_id.write(out);
        salt.write(out);
        write_events(events, out);
    }

    fn read(input: &mut &[u8]) -> Result<Self, DecodeError> {
        let EntryHeader { index, committed_at, families, tenant } = Stored::read(input)?;
        let entry = Self {
            index,
            committed_at,
            tenant,
            actor: Stored::read(input)?,
            reason: Stored::read(input)?,
            mutation_id: Stored::read(input)?,
            salt: Stored::read(input)?,
            events: read_events(input)?,
        };
        if families != Families::of(&entry.events) {
            return Err(DecodeError::Malformed("its families are not those of its events"));
        }
        Ok(entry)
    }
}

fn write_events(events: &[Event], out: &mut Vec<u8>) {
    write_length(events.len(), out);
    let mut previous: Option<&Event> = None;
    let mut key_bytes_left = DELTA_KEY_BYTES_MAX;
    for event in events {
        match (previous, event) {
            (Some(Event::Observed { observation: previous }), Event::Observed { observation })
                if previous.observed_at == observation.observed_at
                    && key_bytes(&observation.key) <= key_bytes_left =>
            {
                key_bytes_left -= key_bytes(&observation.key);
                DELTA_OBSERVATION.write(out);
                write_key_delta(&previous.key, &observation.key, out);
                write_measurements(observation, out);
            }
            _ => event.write(out),
        }
        previous = Some(event);
    }
}

fn read_events(input: &mut &[u8]) -> Result<Vec<Event>, DecodeError> {
    let count = read_length(input)?;
    let mut events = Vec::with_capacity(count.min(1024));
    let mut key_bytes_left = DELTA_KEY_BYTES_MAX;
    for _ in 0..count {
        let event = match (events.last(), input.strip_prefix(&[DELTA_OBSERVATION])) {
            (_, None) => Event::read(input)?,
            (Some(Event::Observed { observation: previous }), Some(rest)) => {
                *input = rest;
                let key = read_key_delta(&previous.key, input)?;
                let too_much =
                    DecodeError::Malformed("its observations repeat too much of their keys");
                key_bytes_left = key_bytes_left.checked_sub(key_bytes(&key)).ok_or(too_much)?;
                Event::Observed {
                    observation: read_measurements(key, previous.observed_at, input)?,
                }
            }
            (_, Some(_)) => return Err(DecodeError::Malformed("an observation follows none")),
        };
        events.push(event);
    }
    Ok(events)
}

fn key_bytes(key: &FeedKey) -> usize {
    key.fields().map(str::len).iter().sum()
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
