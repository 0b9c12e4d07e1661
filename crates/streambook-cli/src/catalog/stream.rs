//! The `stream` command.

use std::{collections::BTreeSet, sync::Arc};

use clap::{Args, Subcommand};
use serde_json::json;
use streambook::{
    ErrorCode, LOGICAL_NAME_PROPERTY, MetadataVersion, Properties, SchemaConfig,
    StreamCatalogEntry, StreamConfig, StreamIdentifier, StreamMetadata,
};
use streambook_client::Client;
use streambook_operations::{
    CreateStream, DropStream, FindStreams, GetLayout, GetStream, GrowStream, ListNamespaces,
    ListStreamRecords, ListStreams, ListUnrecordedNamespaces, ReplaceStreamProperties,
    SetStreamProtection,
    operation::Operation,
    problem::{self, Code},
    session::Written,
};

use super::{namespace, partition, policy::PolicyJson, stream_name::StreamName};
use crate::{
    context::Context,
    effects::EffectFlags,
    failure::{Exit, Outcome, Result},
    output::human,
    parse,
    write::WriteFlags,
};

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Create a stream
    Create(Create),
    /// Show a stream's record
    Show(StreamName),
    /// Tell whether a stream is active
    Exists(StreamName),
    /// Show the logs behind a stream
    Layout(StreamName),
    /// List the streams of one namespace, or of all
    List(List),
    /// Find the active streams that have a logical name
    Find {
        #[arg(value_name = "NAMESPACE/LOGICAL_NAME")]
        name: StreamIdentifier,
    },
    /// Add partitions
    Grow {
        #[command(flatten)]
        change: Change<WriteFlags>,
        /// How many it is to have
        #[arg(long, visible_alias = "to", value_name = "N")]
        partitions: u32,
    },
    /// Replace all of a stream's properties
    Properties {
        #[command(flatten)]
        change: Change<EffectFlags>,
        #[arg(value_name = "KEY=VALUE", required_unless_present = "clear")]
        properties: Vec<String>,
        /// Leave it with no properties
        #[arg(long, conflicts_with = "properties")]
        clear: bool,
        /// Applies only if it is above the last one [default: the next]
        #[arg(long, value_name = "N")]
        source_revision: Option<u64>,
    },
    /// Refuse to drop a stream until it is unprotected
    Protect(Change<WriteFlags>),
    /// Allow dropping a stream again
    Unprotect(Change<WriteFlags>),
    /// Delete a stream for ever; its name can never be used again
    Drop {
        #[command(flatten)]
        change: Change<EffectFlags>,
        /// Delete its data too
        #[arg(long)]
        purge: bool,
    },
    /// Show everything that happened to a stream, also by its logical name
    History(crate::audit::changes::History),
    /// Append one entry
    Append(partition::Append),
    /// Print the entries of a partition
    Read(partition::Read),
    /// Print the last entries of a partition, and with --follow those to come
    Tail(partition::Tail),
    /// Hide or remove the oldest records of a partition
    Trim(partition::Trim),
}

impl Command {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        let out = context.out;
        match self {
            Self::Create(command) => command.run(context),
            Self::Show(StreamName { id }) => out.record(&context.read()?.run(GetStream { id })?),
            Self::Exists(StreamName { id }) => {
                let exists = exists(&context.read()?, id)?;
                out.report(&json!({"exists": exists}), exists)
            }
            Self::Layout(StreamName { id }) => out.record(&context.read()?.run(GetLayout { id })?),
            Self::List(command) => command.run(context),
            Self::Find { name: StreamIdentifier { namespace, name } } => {
                let found = context.read()?.run(FindStreams { namespace, name })?;
                out.list(found.into_iter().map(Ok), ["STREAM"], |id| [id.to_string()])?;
                Ok(Exit::Done)
            }
            Self::Grow { change, partitions } => {
                change.update(context, |id| GrowStream { id, target: partitions }, describe_version)
            }
            Self::Properties { change, properties, source_revision, clear: _ } => {
                let properties = parse::properties("properties", &properties)?;
                change.replace_properties(context, properties, source_revision)
            }
            Self::Protect(change) => change.set_protection(context, true),
            Self::Unprotect(change) => change.set_protection(context, false),
            Self::Drop { change, purge } => change.drop_stream(context, purge),
            Self::Append(command) => command.run(context),
            Self::Read(command) => command.run(context),
            Self::History(command) => command.run(context),
            Self::Tail(command) => command.run(context),
            Self::Trim(command) => command.run(context),
        }
    }
}

/// A write to an existing stream.
#[derive(Debug, Args)]
pub struct Change<Flags: Args> {
    #[arg(value_name = "NAMESPACE/NAME")]
    id: StreamIdentifier,
    /// Refuse unless the stream's record is at this version
    #[arg(long, value_name = "N")]
    expected_version: Option<MetadataVersion>,
    #[command(flatten)]
    flags: Flags,
}

impl Change<WriteFlags> {
    fn update<O: Operation<Output = Written<Arc<StreamMetadata>>>>(
        self,
        context: &Context<'_>,
        write: impl FnOnce(StreamIdentifier) -> O,
        describe: impl FnOnce(&StreamMetadata) -> String,
    ) -> Outcome {
        let flags = self.flags.expecting(self.expected_version);
        let stream = flags.commit(context, &flags.open(context)?, write(self.id))?.result;
        flags.report_as(context, &stream, None, describe(&stream))
    }

    fn set_protection(self, context: &Context<'_>, protected: bool) -> Outcome {
        let state = if protected { "is protected from drops" } else { "can be dropped" };
        let describe =
            |stream: &StreamMetadata| format!("The stream {} {state}", stream.identifier);
        self.update(context, |id| SetStreamProtection { id, protected }, describe)
    }
}

impl Change<EffectFlags> {
    fn replace_properties(
        self,
        context: &Context<'_>,
        properties: Properties,
        source_revision: Option<u64>,
    ) -> Outcome {
        let Self { id, expected_version, flags } = self;
        let flags = flags.expecting(expected_version);
        let (Written { result: stream, effects, .. }, _) = flags.commit(context, |client| {
            let last = client.run(GetStream { id: id.clone() })?.source_revision;
            let revision = source_revision.unwrap_or(last.unwrap_or(0).saturating_add(1));
            if let Some(last) = last.filter(|last| *last >= revision) {
                context.out.warn(format!("nothing changes: source revision {last} was applied"));
            }
            let (id, properties) = (id.clone(), properties.clone());
            Ok(ReplaceStreamProperties { id, properties, source_revision: revision })
        })?;
        flags.write.report_as(context, &stream, effects.as_ref(), describe_version(&stream))
    }

    fn drop_stream(self, context: &Context<'_>, purge: bool) -> Outcome {
        let Self { id, expected_version, flags } = self;
        let data = if purge { " and delete its data" } else { "" };
        let question = |found: Option<&bool>| match found {
            Some(false) => format!("There is no stream {id}. Make the name unusable for ever?"),
            _ => format!("Drop {id} for ever{data}? The name can never be used again."),
        };
        let done = |found: &bool| match found {
            true => format!("Dropped the stream {id}"),
            false => format!("There is no stream {id}, and now there never can be"),
        };
        let flags = flags.expecting(expected_version);
        let write = |_: &Client| Ok(DropStream { id: id.clone(), purge });
        let (written, _) = flags.commit_asking(context, write, |found| Some(question(found)))?;
        flags.write.report(context, written, done)
    }
}

fn describe_version(stream: &StreamMetadata) -> String {
    let StreamMetadata { identifier: id, metadata_version: version, .. } = stream;
    format!("The stream {id} is at version {version}, with {}", partitions(stream))
}

fn exists(client: &Client, id: StreamIdentifier) -> Result<bool> {
    let inactive = [ErrorCode::NoSuchStream, ErrorCode::StreamPermanentlyDeleted];
    match client.run(GetStream { id }) {
        Err(problem) if inactive.iter().any(|code| problem.code == *code) => Ok(false),
        record => Ok(record.map(|_| true)?),
    }
}

fn partitions(stream: &StreamMetadata) -> String {
    human::counted(stream.layout.log_count() as u64, "partition")
}

#[derive(Debug, Args)]
pub struct Create {
    #[arg(value_name = "NAMESPACE/NAME")]
    id: StreamIdentifier,
    /// How many partitions it has [default: 1]
    #[arg(long, value_name = "N")]
    partitions: Option<u32>,
    /// A property; repeat it for more
    #[arg(long = "property", value_name = "KEY=VALUE")]
    properties: Vec<String>,
    /// The name that its source knows it by
    #[arg(long, value_name = "NAME")]
    logical_name: Option<String>,
    /// Keep its logical name from changing, and from any other stream of its namespace
    #[arg(long)]
    exclusive_logical_name: bool,
    /// Refuse to drop it until it is unprotected
    #[arg(long)]
    protected: bool,
    /// A setting that is fixed at creation; repeat it for more
    #[arg(long, value_name = "KEY=VALUE")]
    config: Vec<String>,
    /// Such as AVRO, JSON or PROTOBUF [default: NONE]
    #[arg(long, value_name = "TYPE")]
    schema_type: Option<String>,
    /// A property of the schema; repeat it for more
    #[arg(long = "schema-property", value_name = "KEY=VALUE")]
    schema_properties: Vec<String>,
    /// The source's revision of these properties
    #[arg(long, value_name = "N")]
    source_revision: Option<u64>,
    #[command(flatten)]
    policy: PolicyJson,
    #[command(flatten)]
    flags: EffectFlags,
}

impl Create {
    fn run(self, context: &Context<'_>) -> Outcome {
        let id = &self.id;
        let mut properties = parse::properties("--property", &self.properties)?;
        properties.extend(self.logical_name.map(|name| (LOGICAL_NAME_PROPERTY, name)));
        let config = parse::properties("--config", &self.config)?;
        let mut schema = SchemaConfig::default();
        if let Some(schema_type) = self.schema_type {
            schema = schema.with_schema_type(schema_type);
        }
        let create = CreateStream {
            id: id.clone(),
            partitions: self.partitions.map(Into::into),
            config: StreamConfig::default().with_properties(config),
            partitioning: Default::default(),
            schema: schema
                .with_properties(parse::properties("--schema-property", &self.schema_properties)?),
            properties,
            materialization: self.policy.read()?,
            source_revision: self.source_revision,
            exclusive_logical_name: self.exclusive_logical_name,
            protected: self.protected,
        };

        let (written, client) = self.flags.commit(context, |_| Ok(create.clone()))?;
        let Written { result: stream, effects, .. } = written;
        // The write is already durable, so a failure of this check is ignored.
        if let Ok(false) = namespace::exists(&client, id.namespace.clone()) {
            context.out.warn(format!(
                "the namespace {:?} has no record; check its spelling, or run `namespace create`",
                id.namespace
            ));
        }
        let text = format!("Created the stream {id}, with {}", partitions(&stream));
        self.flags.write.report_as(context, &stream, effects.as_ref(), text)
    }
}

#[derive(Debug, Args)]
pub struct List {
    namespace: Option<String>,
    /// Only stream names that start with this
    #[arg(long, default_value = "", hide_default_value = true)]
    prefix: String,
    /// Also streams that are being created or deleted
    #[arg(long)]
    all: bool,
}

impl List {
    fn run(self, context: &Context<'_>) -> Outcome {
        let client = context.read()?;
        let out = context.out;
        let entries = self.entries(&client)?;
        out.list(entries, ["STREAM", "STATE", "VERSION", "PROPERTIES"], |it| {
            let name = it.identifier.to_string();
            let version = it.metadata_version.to_string();
            [name, it.state.to_string(), version, out.properties(&it.properties)]
        })?;
        Ok(Exit::Done)
    }

    fn entries(
        self,
        client: &Client,
    ) -> Result<Box<dyn Iterator<Item = problem::Result<StreamCatalogEntry>> + '_>> {
        let Self { namespace, prefix, all } = self;
        let namespaces = if let Some(namespace) = namespace {
            [namespace].into()
        } else {
            let everywhere = ListStreamRecords { namespace: None, prefix: prefix.clone(), all };
            let mut records = client.list(everywhere).peekable();
            if !matches!(records.peek(), Some(Err(problem)) if problem.code == Code::NoSuchRoute) {
                return Ok(Box::new(records.map(|it| Ok(Arc::unwrap_or_clone(it?).into()))));
            }
            // A server of release 135b6b4 lists only one namespace at a time.
            namespaces(client)?
        };
        let list =
            move |namespace| client.list(ListStreams { namespace, prefix: prefix.clone(), all });
        Ok(Box::new(namespaces.into_iter().flat_map(list)))
    }
}

/// Returns the namespaces that have a record or a stream.
fn namespaces(client: &Client) -> Result<BTreeSet<String>> {
    let recorded = client.list(ListNamespaces::default()).map(|namespace| Ok(namespace?.name));
    Ok(recorded
        .chain(client.list(ListUnrecordedNamespaces::default()))
        .collect::<Result<_, _>>()?)
}
