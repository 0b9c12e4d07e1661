//! `stream`

use std::{collections::BTreeSet, sync::Arc};

use clap::{Args, Subcommand};
use serde_json::json;
use streambook::{
    Catalog, LOGICAL_NAME_PROPERTY, LifecycleState, MetadataVersion, Mutation, NewStream,
    StreamIdentifier, StreamMetadata,
};

use super::{partition, policy::PolicyJson};
use crate::{
    context::Context,
    failure::{Exit, Outcome},
    output::human,
    parse,
    write::WriteFlags,
};

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Create a stream
    Create(Create),
    /// Show a stream's record
    Show(Named),
    /// Tell whether a stream is active
    Exists(Named),
    /// Show the logs behind a stream
    Layout(Named),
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
        change: Change,
        /// How many it is to have
        #[arg(long, visible_alias = "to", value_name = "N")]
        partitions: u32,
    },
    /// Replace all of a stream's properties
    Properties {
        #[command(flatten)]
        change: Change,
        #[arg(value_name = "KEY=VALUE", required_unless_present = "clear")]
        properties: Vec<String>,
        /// Leave it with no properties
        #[arg(long, conflicts_with = "properties")]
        clear: bool,
        /// Applies only if it is above the last one [default: the next]
        #[arg(long, value_name = "N")]
        source_revision: Option<u64>,
    },
    /// Delete a stream for ever; its name can never be used again
    Drop {
        #[command(flatten)]
        change: Change,
        /// Delete its data too
        #[arg(long)]
        purge: bool,
    },
    /// Show everything that happened to a stream, also by its logical name
    History(crate::audit::History),
    /// Append one entry
    Append(partition::Append),
    /// Print the entries of a partition
    Read(partition::Read),
    /// Print the last entries of a partition, and with --follow those to come
    Tail(partition::Tail),
    /// Hide or remove the oldest records of a partition
    Trim(partition::Trim),
}

#[derive(Debug, Args)]
pub struct Named {
    #[arg(value_name = "NAMESPACE/NAME")]
    pub id: StreamIdentifier,
}

impl Command {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        let out = context.out;
        match self {
            Self::Create(command) => command.run(context),
            Self::Show(Named { id }) => out.record(&context.read()?.load_stream(&id)?),
            Self::Exists(Named { id }) => {
                let exists = context.read()?.stream_exists(&id)?;
                out.report(&json!({"exists": exists}), exists)
            }
            Self::Layout(Named { id }) => out.record(&context.read()?.get_layout(&id)?),
            Self::List(command) => command.run(context),
            Self::Find { name } => {
                let found =
                    context.read()?.find_streams_by_logical_name(&name.namespace, &name.name)?;
                out.list(found.into_iter().map(Ok), ["STREAM"], |id| [id.to_string()])?;
                Ok(Exit::Done)
            }
            Self::Grow { change, partitions } => {
                change.update(context, |it, id| Ok(it.increase_partitions(id, partitions)))
            }
            Self::Properties { change, properties, source_revision, clear: _ } => {
                let properties = parse::properties("properties", &properties)?;
                change.update(context, |catalog, id| {
                    let last = catalog.load_stream(id)?.source_revision;
                    let revision = source_revision.unwrap_or(last.unwrap_or(0).saturating_add(1));
                    if let Some(last) = last.filter(|last| *last >= revision) {
                        out.warn(format!("nothing changes: source revision {last} was applied"));
                    }
                    Ok(catalog.replace_stream_properties(id, properties, revision))
                })
            }
            Self::Drop { change, purge } => {
                let id = &change.id;
                let done = |found: &bool| match found {
                    true => format!("Dropped the stream {id}"),
                    false => format!("There is no stream {id}, and now there never can be"),
                };
                change.flags.run(context, |it| change.guard(it.drop_stream(id, purge)), done)
            }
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
pub struct Change {
    #[arg(value_name = "NAMESPACE/NAME")]
    id: StreamIdentifier,
    /// Refuse unless the stream's record is at this version
    #[arg(long, value_name = "N")]
    expected_version: Option<MetadataVersion>,
    #[command(flatten)]
    flags: WriteFlags,
}

type Update = Mutation<Arc<StreamMetadata>>;

impl Change {
    fn guard<T>(&self, write: Mutation<T>) -> Mutation<T> {
        self.expected_version.into_iter().fold(write, Mutation::expected_version)
    }

    fn update(
        &self,
        context: &Context<'_>,
        write: impl FnOnce(&Catalog, &StreamIdentifier) -> streambook::Result<Update>,
    ) -> Outcome {
        let catalog = self.flags.open(context)?;
        let stream = self.flags.commit(context, self.guard(write(&catalog, &self.id)?))?.value;
        let (partitions, version) = (partitions(&stream), stream.metadata_version);
        let text = format!("The stream {} is at version {version}, with {partitions}", self.id);
        context.out.report(&stream, self.flags.sentence(text))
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
    flags: WriteFlags,
}

impl Create {
    fn run(self, context: &Context<'_>) -> Outcome {
        let id = &self.id;
        let mut new =
            self.partitions.into_iter().fold(NewStream::new(id), NewStream::with_partitions);
        new.properties = parse::properties("--property", &self.properties)?;
        new.properties.extend(self.logical_name.map(|name| (LOGICAL_NAME_PROPERTY.into(), name)));
        new.config.properties = parse::properties("--config", &self.config)?;
        new.schema.properties = parse::properties("--schema-property", &self.schema_properties)?;
        new.schema.schema_type = self.schema_type.unwrap_or(new.schema.schema_type);
        new.source_revision = self.source_revision;
        new.materialization = self.policy.read()?;

        let catalog = self.flags.open(context)?;
        let stream = self.flags.commit(context, catalog.create_stream(new))?.value;
        if !catalog.namespace_exists(&id.namespace)? {
            context.out.warn(format!(
                "the namespace {:?} has no record; check its spelling, or run `namespace create`",
                id.namespace
            ));
        }
        let text = format!("Created the stream {id}, with {}", partitions(&stream));
        context.out.report(&stream, self.flags.sentence(text))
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
        let (catalog, out) = (context.read()?, context.out);
        let namespaces =
            self.namespace.map_or_else(|| namespaces(&catalog), |it| Ok([it].into()))?;
        let listings = namespaces.iter().map(|name| catalog.list_stream_entries(name));
        let listings = listings.collect::<streambook::Result<Vec<_>>>()?;
        let entries = listings.into_iter().flat_map(|it| it.starting_with(&self.prefix));
        let entries = entries.filter(|entry| {
            self.all || entry.as_ref().map_or(true, |it| it.state == LifecycleState::Active)
        });
        out.list(entries, ["STREAM", "STATE", "VERSION", "PROPERTIES"], |it| {
            let (name, version) = (it.identifier.to_string(), it.metadata_version.to_string());
            [name, it.state.to_string(), version, out.properties(&it.properties)]
        })?;
        Ok(Exit::Done)
    }
}

/// The namespaces that have a record or a stream.
pub fn namespaces(catalog: &Catalog) -> streambook::Result<BTreeSet<String>> {
    let recorded = catalog.list_namespaces()?.map(|namespace| Ok(namespace?.name));
    recorded.chain(catalog.list_unrecorded_namespaces()?).collect()
}
