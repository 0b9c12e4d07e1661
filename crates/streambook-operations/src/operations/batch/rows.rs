//! The arguments of the lines that have many fields.
//!
//! Declarations and observations often come from a spreadsheet, so they take more forms than a
//! request does: 0 and 1 for booleans, and `now` or a time without an offset.

use serde_json::Value;
use streambook::{
    Command, Declaration, FeedKey, FeedKind, FenceToken, LogId, LogIndex, Observation,
    Partitioning, Policy, Properties, Result, SchemaConfig, StreamConfig, StreamIdentifier, UnixMs,
    data::NewEntry,
};
use streambook_text::When;

use super::{
    fields::{Fields, FromFields, arguments},
    line::Line,
    query::PartitionLog,
    schema::{LineFlag, LineStream, LineTime},
};
use crate::{
    json,
    operations::{
        kv::KvPut,
        partitions::{Payload, condition},
        policies::UpdateTableCatalog,
        presence::Observe,
        streams::CreateStream,
    },
};

arguments! {
    pub struct NewStreamRow {
        id: StreamIdentifier,
        config: Option<StreamConfig>,
        partitioning: Option<Partitioning>,
        schema: Option<SchemaConfig>,
        properties: Option<Properties>,
        materialization: Option<Policy>,
        source_revision: Option<u64>,
        partitions: Option<i64>,
        exclusive_logical_name: Option<bool>,
        protected: Option<bool>,
    }
}

impl NewStreamRow {
    pub fn into_command(self) -> Result<Command> {
        let create = CreateStream {
            id: self.id,
            config: self.config.unwrap_or_default(),
            partitioning: self.partitioning.unwrap_or_default(),
            schema: self.schema.unwrap_or_default(),
            properties: self.properties.unwrap_or_default(),
            materialization: self.materialization,
            source_revision: self.source_revision,
            partitions: self.partitions,
            exclusive_logical_name: self.exclusive_logical_name.unwrap_or_default(),
            protected: self.protected.unwrap_or_default(),
        };
        Ok(Command::CreateStream(Box::new(create.into_new_stream()?)))
    }
}

arguments! {
    pub struct TableCatalogUpdateRow {
        name: String,
        connection: Option<Properties>,
        properties: Option<Properties>,
        remove_connection: Option<Vec<String>>,
        remove_properties: Option<Vec<String>>,
    }
}

impl TableCatalogUpdateRow {
    pub fn into_operation(self) -> UpdateTableCatalog {
        UpdateTableCatalog {
            name: self.name,
            connection: self.connection.unwrap_or_default(),
            properties: self.properties.unwrap_or_default(),
            remove_connection: self.remove_connection.unwrap_or_default(),
            remove_properties: self.remove_properties.unwrap_or_default(),
        }
    }
}

arguments! {
    pub struct KvPutRow {
        key: String,
        value: Option<String>,
        value_base64: Option<String>,
        if_version: Option<LogIndex>,
        lease: Option<FenceToken>,
    }
}

impl KvPutRow {
    pub fn into_command(self) -> Result<Command> {
        let Self { key, value, value_base64, if_version, lease } = self;
        KvPut { key, value, value_base64, if_version, lease }.try_into()
    }
}

arguments! {
    pub struct DeclarationRow {
        exchange: String,
        market_type: String,
        symbol: String,
        datatype: String,
        kind: Option<FeedKind>,
        expected_cadence_ms: Option<u32>,
        #[schema(value_type = Option<LineFlag>)]
        is_active: Option<bool> = flag,
        #[schema(value_type = Option<LineFlag>)]
        deleted: Option<bool> = flag,
        binding_id: Option<String>,
        calendar: Option<String>,
        #[schema(value_type = Option<LineTime>, inline)]
        updated_at: Option<When> = time,
        stale_after_ms: Option<u64>,
        #[schema(value_type = Option<LineStream>)]
        stream: Option<Value>,
    }
}

impl DeclarationRow {
    pub fn into_declaration(self) -> Result<Declaration> {
        let Self { exchange, market_type, symbol, datatype, .. } = self;
        let mut row = Declaration::new(FeedKey { exchange, market_type, symbol, datatype });
        row.kind = self.kind.unwrap_or_default();
        row.expected_cadence_ms = self.expected_cadence_ms.unwrap_or_default();
        row.is_active = self.is_active.unwrap_or(row.is_active);
        row.deleted = self.deleted.unwrap_or(row.deleted);
        // As in a file of declarations, an empty cell means no binding, or no calendar.
        let binding = self.binding_id.filter(|it| !it.is_empty());
        row.binding_id = binding.map(|it| it.parse()).transpose()?;
        let calendar = self.calendar.filter(|it| !it.is_empty());
        row.calendar = calendar.map(|it| it.parse()).transpose()?;
        row.updated_at = self.updated_at.and_then(When::fixed);
        row.stale_after_ms = self.stale_after_ms.unwrap_or(row.stale_after_ms);
        row.stream = match self.stream {
            Some(Value::String(name)) => Some(name.parse()?),
            Some(id) => Some(json::parse("stream", &id.to_string())?),
            None => None,
        };
        Ok(row)
    }
}

arguments! {
    pub struct ObservationRow {
        exchange: String,
        market_type: String,
        symbol: String,
        datatype: String,
        #[schema(value_type = Option<LineTime>, inline)]
        first_seen_ms: Option<When> = time,
        #[schema(value_type = Option<LineTime>, inline)]
        last_seen_ms: Option<When> = time,
        measured_cadence_ms: Option<u32>,
        #[schema(value_type = Option<LineTime>, inline)]
        observed_at: Option<When> = time,
        row_count: u64,
    }
}

impl ObservationRow {
    pub fn into_command(self) -> Command {
        let Self { exchange, market_type, symbol, datatype, .. } = self;
        let mut row = Observation::new(FeedKey { exchange, market_type, symbol, datatype });
        row.measured_cadence_ms = self.measured_cadence_ms.unwrap_or_default();
        row.observed_at = self.observed_at.and_then(When::fixed);
        row.row_count = self.row_count;
        let last = self.last_seen_ms.unwrap_or_else(|| match row.row_count {
            0 => self.first_seen_ms.unwrap_or(When::At(UnixMs::default())),
            _ => row.observed_at.map_or(When::Now, When::At),
        });
        let first = self.first_seen_ms.unwrap_or(last);
        row.first_seen_ms = first.fixed().unwrap_or_default();
        row.last_seen_ms = last.fixed().unwrap_or_default();
        match (first == When::Now, last == When::Now) {
            (false, false) => Observe { observations: vec![row] }.into(),
            (first_is_now, last_is_now) => {
                Command::ObserveNow { observation: Box::new(row), first_is_now, last_is_now }
            }
        }
    }
}

arguments! {
    pub struct EntryRow {
        id: StreamIdentifier,
        partition: Option<u32>,
        expected_offset: Option<u64>,
        epoch: Option<u64>,
        payload_base64: Option<String>,
        payload: Option<String>,
        records: Option<u32>,
        event_times: Option<Vec<UnixMs>>,
    }
}

impl EntryRow {
    pub fn into_append(self) -> Result<Line> {
        let Self { id, payload, payload_base64, .. } = self;
        let payload = Payload { payload, payload_base64 }.into_bytes()?;
        let entry = NewEntry::new(self.records.unwrap_or(1), payload)
            .with_event_times(self.event_times.unwrap_or_default());
        let condition = condition(self.expected_offset, self.epoch);
        Ok(Line::Append { id, key: self.partition.into(), entry, condition })
    }
}

arguments! {
    pub struct TrimRow {
        before: u64,
        hard: Option<bool>,
        id: StreamIdentifier,
        partition: Option<u32>,
        log_id: Option<LogId>,
    }
}

impl TrimRow {
    pub fn into_query(self) -> Result<Line> {
        let log = PartitionLog::new(self.id, self.partition, self.log_id)?;
        Ok(log.trim(self.before, self.hard.unwrap_or_default()))
    }
}
