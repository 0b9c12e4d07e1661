//! The `tenant` command.

use clap::Subcommand;
use streambook::TenantName;
use streambook_operations::{CreateTenant, ListTenants};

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
            Self::Create { name, flags } => {
                let done = format!("Created the tenant {name}");
                flags.run(context, CreateTenant { name }, |()| done)
            }
            Self::List => {
                context.out.list(
                    context.read()?.list(ListTenants {}),
                    ["TENANT", "CREATED"],
                    |it| [it.name.to_string(), human::optional(it.created_at.map(human::time))],
                )?;
                Ok(Exit::Done)
            }
        }
    }
}
