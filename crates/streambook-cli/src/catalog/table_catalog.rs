//! The `table-catalog` command.

use clap::{ArgGroup, Args, Subcommand};
use streambook::{Referrer, TableCatalogType};
use streambook_operations::{
    GetTableCatalog, ListReferrers, ListTableCatalogs, RegisterTableCatalog,
    UnregisterTableCatalog, UpdateTableCatalog,
};

use crate::{
    context::Context,
    effects::EffectFlags,
    failure::{Exit, Outcome},
    parse,
    write::{WriteFlags, describe_removal},
};

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Register a destination for materialized streams
    #[command(visible_alias = "create")]
    Register {
        name: String,
        /// iceberg, delta, delta_uc, clickhouse or none
        #[arg(long = "type", value_name = "TYPE", value_parser = parse::word::<TableCatalogType>)]
        kind: TableCatalogType,
        /// How to reach it; repeat it for more. Prefer env:NAME to a secret
        #[arg(long, value_name = "KEY=VALUE")]
        connection: Vec<String>,
        /// A tuning default; repeat it for more
        #[arg(long = "property", value_name = "KEY=VALUE")]
        properties: Vec<String>,
        #[command(flatten)]
        flags: EffectFlags,
    },
    /// Set and remove some settings in one entry, and keep the rest
    Update(Update),
    /// Show a table catalog
    Show { name: String },
    /// List the table catalogs
    List,
    /// List the policies that name a table catalog
    Referrers { name: String },
    /// Remove a table catalog; policies that name it stay, and resolve to nothing
    #[command(visible_alias = "drop")]
    Unregister {
        name: String,
        #[command(flatten)]
        flags: EffectFlags,
    },
}

impl Command {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        let out = context.out;
        match self {
            Self::Register { name, kind, connection, properties, flags } => {
                let connection = parse::properties("--connection", &connection)?;
                let properties = parse::properties("--property", &properties)?;
                let done = format!("Registered the table catalog {name}");
                flags.run(
                    context,
                    RegisterTableCatalog { name, kind, connection, properties },
                    |()| done,
                )
            }
            Self::Update(command) => command.run(context),
            Self::Show { name } => out.record_or(
                context.read()?.find(GetTableCatalog { name: name.clone() })?,
                format!("There is no table catalog {name}."),
            ),
            Self::List => {
                let headings = ["TABLE CATALOG", "TYPE", "CONNECTION"];
                out.list(context.read()?.list(ListTableCatalogs {}), headings, |it| {
                    [it.name.clone(), it.kind.to_string(), out.properties(&it.connection)]
                })?;
                Ok(Exit::Done)
            }
            Self::Referrers { name } => {
                out.list(context.read()?.list(ListReferrers { name }), ["POLICY OF"], |it| {
                    [owner(it)]
                })?;
                Ok(Exit::Done)
            }
            Self::Unregister { name, flags } => {
                let unregister = UnregisterTableCatalog { name: name.clone() };
                let (written, client) = flags.commit(context, |_| Ok(unregister.clone()))?;
                let referrer =
                    client.list(ListReferrers { name: name.clone() }).next().and_then(Result::ok);
                let done = describe_removal("Unregistered", format!("table catalog {name}"));
                let exit = flags.write.report(context, written, done)?;
                if let Some(first) = referrer.as_ref().map(owner) {
                    out.warn(format!("policies still name {name:?}, such as that of {first}"));
                }
                Ok(exit)
            }
        }
    }
}

#[derive(Debug, Args)]
#[command(group(ArgGroup::new("changes").required(true).multiple(true)))]
pub struct Update {
    name: String,
    /// A connection setting to add or overwrite; repeat it for more. Prefer env:NAME to a secret
    #[arg(long, value_name = "KEY=VALUE", group = "changes")]
    connection: Vec<String>,
    /// A property to add or overwrite; repeat it for more
    #[arg(long = "property", value_name = "KEY=VALUE", group = "changes")]
    properties: Vec<String>,
    /// A connection setting to remove; repeat it for more
    #[arg(long, value_name = "KEY", group = "changes")]
    remove_connection: Vec<String>,
    /// A property to remove; repeat it for more
    #[arg(long = "remove-property", value_name = "KEY", group = "changes")]
    remove_properties: Vec<String>,
    #[command(flatten)]
    flags: WriteFlags,
}

impl Update {
    fn run(self, context: &Context<'_>) -> Outcome {
        let done = format!("Updated the table catalog {}", self.name);
        let update = UpdateTableCatalog {
            name: self.name,
            connection: parse::properties("--connection", &self.connection)?,
            properties: parse::properties("--property", &self.properties)?,
            remove_connection: self.remove_connection,
            remove_properties: self.remove_properties,
        };
        self.flags.run(context, update, |()| done)
    }
}

fn owner(referrer: &Referrer) -> String {
    match referrer {
        Referrer::Namespace(name) => format!("the namespace {name}"),
        Referrer::Stream(id) => format!("the stream {id}"),
        _ => "the tenant".to_owned(),
    }
}
