//! The `policy` command.

use std::{fmt, path::PathBuf};

use clap::{Args, Subcommand};
use serde_json::{Value, json};
use streambook::{
    Explanation, MetadataVersion, Policy, StreamIdentifier, TableIdentifier, WriteMode,
    internal::check_name, limits,
};
use streambook_client::Client;
use streambook_operations::{
    ClearDefaultPolicy, ClearNamespacePolicy, ClearStreamPolicy, ExplainMaterialization,
    GetDefaultPolicy, GetNamespace, GetStream, ResolveMaterialization, SetDefaultPolicy,
    SetNamespacePolicy, SetStreamPolicy, json,
};
use streambook_text::decode_utf8;

use super::stream_name::StreamName;
use crate::{
    context::Context,
    effects::EffectFlags,
    failure::{Exit, Failure, Outcome, Result},
    output::{Output, human},
    parse,
};

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Replace the policy of a stream or a namespace, or the default
    Set {
        #[command(flatten)]
        change: Change,
        #[command(flatten)]
        fields: Box<PolicyFields>,
    },
    /// Remove it
    Clear(Change),
    /// Show it, as it was set
    Show(Owner),
    /// Show the table that a stream is materialized into, and the merged policy
    Resolve {
        #[command(flatten)]
        stream: StreamName,
        /// Say which layer gave each field, or why there is no table
        #[arg(long)]
        explain: bool,
    },
}

impl Command {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        let out = context.out;
        match self {
            Self::Set { change, fields } => change.run(context, Some(fields.read()?)),
            Self::Clear(change) => change.run(context, None),
            Self::Show(owner) => {
                out.record_or(owner.policy(&context.read()?)?, format!("There is no {owner}."))
            }
            Self::Resolve { stream: StreamName { id }, explain: false } => out.record_or(
                context.read()?.run(ResolveMaterialization { id: id.clone() })?,
                format!("{id} is not materialized; --explain says why."),
            ),
            Self::Resolve { stream: StreamName { id }, explain: true } => {
                explain(out, &id, &context.read()?.run(ExplainMaterialization { id: id.clone() })?)
            }
        }
    }
}

fn explain(out: &Output, id: &StreamIdentifier, explanation: &Explanation) -> Outcome {
    let Some(resolved) = explanation.resolved.as_ref().filter(|_| !out.is_json()) else {
        let cause = human::optional(explanation.unresolved.as_ref());
        return out.report(explanation, format!("{id} is not materialized: {cause}."));
    };
    let shown = out.to_redacted_value(resolved)?;
    let [namespace, name] = ["namespace", "name"]
        .map(|part| shown["table_identifier"][part].as_str().unwrap_or_default());
    let table = TableIdentifier::new(namespace, name);
    let catalog = &resolved.catalog;
    out.say(format!("{id} goes to the table {table} in {} ({}).", catalog.name, catalog.kind))?;
    out.say(format!("Table name from: {}", human::optional(explanation.table_source)))?;
    out.say(format!("Baseline policy: {}", human::optional(explanation.baseline)))?;
    out.list(explanation.fields.iter().map(Ok), ["FIELD", "FROM", "VALUE"], |(path, layer)| {
        let value = path.split('.').fold(&shown["effective_policy"], |value, name| &value[name]);
        [(*path).clone(), layer.to_string(), human::scalar(value)]
    })?;
    Ok(Exit::Done)
}

/// Whose policy is meant.
#[derive(Debug, Args)]
#[group(required = true, multiple = false)]
pub struct Owner {
    /// A stream's own policy
    #[arg(long, value_name = "NAMESPACE/NAME")]
    stream: Option<StreamIdentifier>,
    /// The baseline of a namespace's streams
    #[arg(long)]
    namespace: Option<String>,
    /// The baseline for namespaces that have none
    #[arg(long)]
    default: bool,
}

impl Owner {
    fn policy(&self, client: &Client) -> Result<Option<Policy>> {
        Ok(match (self.stream.clone(), self.namespace.clone()) {
            (Some(id), _) => client.run(GetStream { id })?.materialization.clone(),
            (_, Some(namespace)) => client.run(GetNamespace { namespace })?.materialization.clone(),
            _ => client.find(GetDefaultPolicy {})?.as_deref().cloned(),
        })
    }
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.stream, &self.namespace) {
            (Some(id), _) => write!(f, "policy of the stream {id}"),
            (_, Some(name)) => write!(f, "policy of the namespace {name}"),
            _ => f.write_str("default policy"),
        }
    }
}

#[derive(Debug, Args)]
pub struct Change {
    #[command(flatten)]
    owner: Owner,
    /// Refuse unless the stream's record is at this version
    #[arg(long, value_name = "N", conflicts_with_all = ["namespace", "default"])]
    expected_version: Option<MetadataVersion>,
    #[command(flatten)]
    flags: EffectFlags,
}

impl Change {
    fn run(self, context: &Context<'_>, policy: Option<Policy>) -> Outcome {
        let done =
            format!("{} the {}", if policy.is_some() { "Set" } else { "Cleared" }, self.owner);
        let flags = self.flags.expecting(self.expected_version);
        let done = |(): &()| done;
        match (self.owner.stream, self.owner.namespace, policy) {
            (Some(id), _, Some(policy)) => flags.run(context, SetStreamPolicy { id, policy }, done),
            (Some(id), _, None) => flags.run(context, ClearStreamPolicy { id }, done),
            (_, Some(namespace), Some(policy)) => {
                flags.run(context, SetNamespacePolicy { namespace, policy }, done)
            }
            (_, Some(namespace), None) => {
                flags.run(context, ClearNamespacePolicy { namespace }, done)
            }
            (.., Some(policy)) => flags.run(context, SetDefaultPolicy { policy }, done),
            (.., None) => flags.run(context, ClearDefaultPolicy {}, done),
        }
    }
}

/// A whole policy.
#[derive(Debug, Args)]
#[group(multiple = false)]
pub struct PolicyJson {
    /// A materialization policy, in JSON
    #[arg(long, value_name = "JSON")]
    policy: Option<String>,
    /// The same from a file; `-` for standard input
    #[arg(long, value_name = "FILE")]
    policy_file: Option<PathBuf>,
}

impl PolicyJson {
    pub fn read(self) -> Result<Option<Policy>> {
        let (bytes, name) = match (self.policy_file, self.policy) {
            (Some(path), _) => {
                (parse::file(&path, limits::ENTRY_BYTES_MAX)?, path.display().to_string())
            }
            // The text may have been pasted from a file, with that file's byte order mark.
            (None, Some(text)) => (text.into_bytes(), "--policy".to_owned()),
            (None, None) => return Ok(None),
        };
        let text =
            decode_utf8(&bytes).ok_or_else(|| Failure::usage(format!("{name} is not UTF-8")))?;
        from_json(text).map(Some)
    }
}

fn from_json(text: &str) -> Result<Policy> {
    json::parse("policy", text).map_err(Failure::input)
}

/// A policy, field by field. The flags are laid over the JSON, if there is any.
#[derive(Debug, Args)]
pub struct PolicyFields {
    /// The table catalog to write to
    #[arg(long, visible_alias = "catalog-ref", value_name = "NAME")]
    catalog: Option<String>,
    /// How tables are named, such as '${stream.logicalName}_v1'
    #[arg(long, value_name = "TEMPLATE")]
    table_name_template: Option<String>,
    /// Their namespace, instead of the stream's
    #[arg(long, value_name = "NAMESPACE", requires = "table_name_template")]
    table_namespace_prefix: Option<String>,
    /// Characters to replace in what the name takes from a stream, such as '.-'
    #[arg(long, value_name = "CHARACTERS", requires = "table_name_template")]
    replace: Option<String>,
    /// What replaces each of them [default: _]
    #[arg(long, value_name = "TEXT", requires = "replace")]
    replace_with: Option<String>,
    /// A stream's exact table
    #[arg(long, value_name = "NAMESPACE.NAME")]
    table: Option<String>,
    /// false opts a stream out
    #[arg(long, value_name = "BOOL")]
    enabled: Option<bool>,
    /// append, upsert or cdc
    #[arg(long, value_name = "MODE", value_parser = parse::word::<WriteMode>)]
    write_mode: Option<WriteMode>,
    /// The key columns
    #[arg(long, value_name = "COLUMN,...", value_delimiter = ',')]
    primary_key: Option<Vec<String>>,
    /// Laid over the table catalog's connection; repeat it for more
    #[arg(long = "connection-override", value_name = "KEY=VALUE")]
    connection_overrides: Vec<String>,
    /// Any other field, such as framework.commit.batch_size=500; repeat it for more
    #[arg(long = "set", value_name = "FIELD=VALUE")]
    others: Vec<String>,
    #[command(flatten)]
    json: PolicyJson,
}

impl PolicyFields {
    fn read(self) -> Result<Policy> {
        let malformed = || Failure::usage("--table takes NAMESPACE.NAME");
        let table = self.table.as_ref().map(|it| it.rsplit_once('.').ok_or_else(malformed));
        let table =
            table.transpose()?.map(|(space, name)| json!({"namespace": space, "name": name}));
        let mut fields = vec![
            ("catalog_ref", json!(self.catalog)),
            ("table_naming.table_name_template", json!(self.table_name_template)),
            ("table_naming.table_namespace_prefix", json!(self.table_namespace_prefix)),
            ("table_naming.replace.characters", json!(self.replace)),
            ("table_naming.replace.with", json!(self.replace_with)),
            ("table_identifier", json!(table)),
            ("enabled", json!(self.enabled)),
            ("framework.write_mode", json!(self.write_mode)),
            ("primary_key", json!(self.primary_key)),
        ];
        fields.retain(|(_, value)| !value.is_null());
        for word in &self.others {
            let (path, text) = parse::pair("--set", word)?;
            fields.push((path, serde_json::from_str(text).unwrap_or_else(|_| text.into())));
        }
        let base = self.json.read()?;
        if base.is_none() && fields.is_empty() && self.connection_overrides.is_empty() {
            return Err(Failure::usage("give the policy, such as --catalog NAME or --policy JSON"));
        }
        let mut tree = json!(base.unwrap_or_default());
        for (path, value) in fields {
            set_field(&mut tree, path, value)?;
        }
        let mut policy = from_json(&tree.to_string())?;
        let overrides = parse::properties("--connection-override", &self.connection_overrides)?;
        policy.connection_overrides.extend(&overrides);
        Ok(policy)
    }
}

fn set_field(mut tree: &mut Value, path: &str, value: Value) -> Result<()> {
    check_name("field of --set", path).map_err(Failure::input)?;
    for name in path.split('.') {
        if !tree.is_object() {
            *tree = json!({});
        }
        tree = &mut tree[name];
    }
    *tree = value;
    Ok(())
}
