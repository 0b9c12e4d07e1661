//! `tenant`

use std::iter;

use clap::Subcommand;
use serde_json::json;
use streambook::{OpenMode, TenantName};

use crate::{
    context::Context,
    failure::{Exit, Outcome},
    output::human,
    write::WriteFlags,
};

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Create a tenant: a catalog of its own in the same store
    Create {
        name: TenantName,
        #[command(flatten)]
        flags: WriteFlags,
    },
    /// List the tenants
    List,
}

impl Command {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        match self {
            Self::Create { name, flags } => flags.run(
                context,
                |catalog| catalog.store().create_tenant(&name),
                |()| format!("Created the tenant {name}"),
            ),
            Self::List => {
                let store = context.open(OpenMode::ReadOnly)?;
                let created = store.list_tenants()?.map(|tenant| Ok(json!(tenant?)));
                let all = iter::once(Ok(json!({"name": TenantName::default()}))).chain(created);
                context.out.list(all, ["TENANT", "CREATED"], |it| {
                    let created = it["created_at"].as_u64().map(streambook::UnixMs::new);
                    [human::scalar(&it["name"]), human::optional(created.map(human::time))]
                })?;
                Ok(Exit::Done)
            }
        }
    }
}
