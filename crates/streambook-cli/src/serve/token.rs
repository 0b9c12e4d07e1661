//! `token`: making, listing, rotating and revoking bearer tokens.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use clap::{Args, Subcommand, ValueEnum};
use serde_json::json;
use streambook::{Actor, Error};
use streambook_operations::{IssuedToken, ListedToken};
use streambook_server::{Grant, Token, TokenFile};
use streambook_text::parse_duration;

use super::{
    handover::{is_server_running, server_token_file},
    token_store::TokenStore,
};
use crate::{
    context::Context,
    failure::{Exit, Failure, Outcome, Result},
    output::{Output, human},
};

#[derive(Debug, Args)]
pub struct TokenFlags {
    /// The file of hashed tokens [default: tokens.json in the store]
    #[arg(long, global = true, value_name = "FILE", env = "STREAMBOOK_TOKEN_FILE")]
    token_file: Option<PathBuf>,
}

impl TokenFlags {
    pub fn named(&self) -> Option<&Path> {
        self.token_file.as_deref()
    }

    /// Returns the file to serve with. A named file must exist, so that a mistyped path is noticed.
    pub fn for_server(&self, context: &Context<'_>) -> Result<TokenFile> {
        match &self.token_file {
            None => Ok(TokenFile::in_store(context.dir()?)),
            Some(path) if path.exists() => Ok(TokenFile::new(path)),
            Some(path) => Err(Failure::usage(format!("there is no token file {}", path.display()))),
        }
    }

    /// Returns the named file, or else that of the running server, or else the store's own.
    pub fn for_editing(&self, context: &Context<'_>) -> Result<TokenFile> {
        if let Some(path) = &self.token_file {
            return Ok(TokenFile::new(path));
        }
        let dir = context.existing_dir()?;
        let unknown = |cause| Error::io("find out which token file the server uses", cause);
        let Some(path) = server_token_file(dir).map_err(unknown)? else {
            return Ok(TokenFile::in_store(dir));
        };
        let shown = path.display();
        if !is_server_running(dir) {
            context.out.warn(format!(
                "this uses the store's own token file, but the last server here used {shown}; \
                 pass --token-file to use that"
            ));
            return Ok(TokenFile::in_store(dir));
        }
        // A server in a container may see files that this process does not.
        if !path.exists() {
            return Err(Failure::usage(format!(
                "the running server uses the token file {shown}, which is not there; \
                 pass --token-file"
            )));
        }
        context.out.note(format!("Using the running server's token file, {shown}."));
        Ok(TokenFile::new(path))
    }
}

#[derive(Debug, Args)]
pub struct Command {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    file: TokenFlags,
}

#[derive(Debug, Subcommand)]
enum Action {
    /// Make a token for the tenant, and print its secret, once
    Create {
        /// The actor that is recorded with its writes
        name: String,
        /// How much it may do
        #[arg(long, default_value = "read")]
        grant: GrantFlag,
        /// Make it for every tenant, and for the store as a whole
        #[arg(long)]
        operator: bool,
    },
    /// List all tokens, without their secrets
    List,
    /// Give a token a new secret, and print it, once
    Rotate {
        /// The token's name
        name: Actor,
        /// How long the old secret goes on working, such as 1h. With 0 it ends at once
        #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
        overlap: Duration,
    },
    /// Void a token, also on a running server. On a running member, that holds for its whole cluster
    Revoke {
        /// The token's name
        name: Actor,
    },
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum GrantFlag {
    Read,
    Write,
    Admin,
}

impl From<GrantFlag> for Grant {
    fn from(flag: GrantFlag) -> Self {
        match flag {
            GrantFlag::Read => Self::Read,
            GrantFlag::Write => Self::Write,
            GrantFlag::Admin => Self::Admin,
        }
    }
}

impl Command {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        let tokens = TokenStore::find(&self.file, context)?;
        let out = context.out;
        match self.action {
            Action::Create { name, grant, operator } => {
                let name = Actor::new(name).map_err(Failure::input)?;
                let tenant = context.globals.tenant.clone();
                let token = match operator {
                    false => Token::of_tenant(name, tenant, grant.into()),
                    true if tenant == Default::default() => Token::of_operator(name, grant.into()),
                    true => return Err(Failure::usage("give --operator or --tenant, not both")),
                };
                print_issued(out, &tokens.create(token)?, "")
            }
            Action::List => {
                let headings = ["NAME", "FOR", "GRANT", "CREATED", "KEPT IN", "OLD SECRET ENDS"];
                out.list(tokens.list()?.into_iter().map(Ok), headings, |it| {
                    [
                        it.name.to_string(),
                        holder(it),
                        it.grant.to_string(),
                        human::time(it.created_at),
                        if it.logged { "log" } else { "file" }.to_owned(),
                        human::optional(it.overlap_ends_at.map(human::time)),
                    ]
                })?;
                Ok(Exit::Done)
            }
            Action::Rotate { name, overlap } => {
                let issued = tokens.rotate(name, overlap)?;
                let overlap = match issued.token.overlap_ends_at {
                    Some(end) => format!(" The old secret works until {}.", human::time(end)),
                    None => " The old secret no longer works.".to_owned(),
                };
                print_issued(out, &issued, &overlap)
            }
            Action::Revoke { name } => {
                for warning in tokens.revoke(name.clone())?.warnings {
                    out.warn(warning);
                }
                out.report(&json!({"revoked": name}), format!("Revoked the token {name}."))
            }
        }
    }
}

fn print_issued(out: &Output, issued: &IssuedToken, remark: &str) -> Outcome {
    let IssuedToken { token, secret, warnings } = issued;
    for warning in warnings {
        out.warn(warning);
    }
    if out.is_json() {
        let mut made = json!(token);
        made["token"] = secret.as_str().into();
        out.line(&out.to_plain_json(&made)?)?;
    } else {
        out.line(secret)?;
        let (grant, holder) = (token.grant, holder(token));
        out.note(format!(
            "This is the {grant} token of {holder}. It will not be shown again.{remark}"
        ));
    }
    Ok(Exit::Done)
}

fn holder(token: &ListedToken) -> String {
    token.tenant.as_ref().map_or("the operator".to_owned(), |name| format!("tenant {name}"))
}
