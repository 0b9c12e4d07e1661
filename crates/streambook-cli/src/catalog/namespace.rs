//! The `namespace` command.

use clap::Subcommand;
use serde_json::json;
use streambook::ErrorCode;
use streambook_client::Client;
use streambook_operations::{
    CreateNamespace, DropNamespace, GetNamespace, ListNamespaces, ListUnrecordedNamespaces,
    RemoveNamespaceProperties, SetNamespaceProperties,
};

use super::policy::PolicyJson;
use crate::{
    context::Context,
    effects::EffectFlags,
    failure::{Exit, Outcome, Result},
    output::human,
    parse,
    write::{WriteFlags, describe_removal},
};

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Give a namespace a record, to hold properties and a policy
    Create {
        name: String,
        /// A property; repeat it for more
        #[arg(long = "property", value_name = "KEY=VALUE")]
        properties: Vec<String>,
        #[command(flatten)]
        policy: PolicyJson,
        #[command(flatten)]
        flags: EffectFlags,
    },
    /// Show a namespace's record
    Show { name: String },
    /// Tell whether a namespace has a record
    Exists { name: String },
    /// List the namespaces
    List {
        /// Only names that start with this
        #[arg(long, default_value = "", hide_default_value = true)]
        prefix: String,
        /// List those that hold streams but have no record instead
        #[arg(long)]
        unrecorded: bool,
    },
    /// Add or overwrite properties, and keep the rest
    SetProperties {
        name: String,
        #[arg(required = true, value_name = "KEY=VALUE")]
        properties: Vec<String>,
        #[command(flatten)]
        flags: WriteFlags,
    },
    /// Remove properties
    RemoveProperties {
        name: String,
        #[arg(required = true, value_name = "KEY")]
        keys: Vec<String>,
        #[command(flatten)]
        flags: WriteFlags,
    },
    /// Remove the record of a namespace that holds no stream
    Drop {
        name: String,
        #[command(flatten)]
        flags: WriteFlags,
    },
}

impl Command {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        match self {
            Self::Create { name, properties, policy, flags } => {
                let properties = parse::properties("--property", &properties)?;
                let done = format!("Created the namespace {name}");
                flags.run(
                    context,
                    CreateNamespace { name, properties, materialization: policy.read()? },
                    |()| done,
                )
            }
            Self::Show { name } => {
                context.out.record(&context.read()?.run(GetNamespace { namespace: name })?)
            }
            Self::Exists { name } => {
                let exists = exists(&context.read()?, name)?;
                context.out.report(&json!({"exists": exists}), exists)
            }
            Self::List { prefix, unrecorded } => list(context, &prefix, unrecorded),
            Self::SetProperties { name, properties, flags } => {
                let properties = parse::properties("set-properties", &properties)?;
                let done = format!("Set properties of the namespace {name}");
                flags
                    .run(context, SetNamespaceProperties { namespace: name, properties }, |()| done)
            }
            Self::RemoveProperties { name, keys, flags } => {
                let done = format!("Removed properties of the namespace {name}");
                flags.run(context, RemoveNamespaceProperties { namespace: name, keys }, |()| done)
            }
            Self::Drop { name, flags } => {
                let done = describe_removal("Dropped", format!("namespace {name}"));
                flags.run(context, DropNamespace { namespace: name }, done)
            }
        }
    }
}

/// Returns whether a namespace has a record.
pub fn exists(client: &Client, namespace: String) -> Result<bool> {
    match client.run(GetNamespace { namespace }) {
        Err(problem) if problem.code == ErrorCode::NoSuchNamespace => Ok(false),
        record => Ok(record.map(|_| true)?),
    }
}

fn list(context: &Context<'_>, prefix: &str, only_unrecorded: bool) -> Outcome {
    let client = context.read()?;
    let out = context.out;
    if !only_unrecorded {
        let recorded = client.list(ListNamespaces { prefix: prefix.to_owned() });
        out.list(recorded, ["NAMESPACE", "POLICY", "PROPERTIES"], |it| {
            let policy = it.materialization.as_ref();
            let policy = policy.map(|it| it.catalog_ref.as_deref().unwrap_or("set"));
            [it.name.clone(), human::optional(policy), out.properties(&it.properties)]
        })?;
    }
    // Scripts get one kind of object at a time.
    if only_unrecorded || !out.is_json() {
        let names = client.list(ListUnrecordedNamespaces { prefix: prefix.to_owned() });
        let names = names.map(|name| Ok(json!({"name": name?})));
        out.list(names, ["NAMESPACE WITH STREAMS BUT NO RECORD"], |it| {
            [human::scalar(&it["name"])]
        })?;
    }
    Ok(Exit::Done)
}
