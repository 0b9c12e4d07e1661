//! Where `token` finds its tokens: through a server, or in a file that it edits without the store's lock.

use std::time::Duration;

use streambook::{
    Actor, Clock, Format, SystemClock,
    internal::{Manifest, no_such_token, token_name_taken, whole_ms},
};
use streambook_client::Client;
use streambook_operations::{
    CreateToken, IssuedToken, ListTokens, ListedToken, NOT_UPGRADED_WARNING, RevokeToken,
    RevokedToken, RotateToken, TokenList, token_file::TokenFileInternals,
};
use streambook_server::{Token, TokenFile};

use super::token::TokenFlags;
use crate::{context::Context, failure::Result};

const NAMED_FILE_WARNING: &str = "this holds only for the members that read this file; without \
    --token-file and STREAMBOOK_TOKEN_FILE, a change on a running member holds for the whole cluster";
const STOPPED_MEMBER_WARNING: &str = "this holds for this member only, because it is not serving \
    its socket; a change on a running member holds for the whole cluster";

pub enum TokenStore<'a> {
    /// A server at a URL, or a running member whose cluster logs its tokens.
    Server(Client),
    File {
        file: TokenFile,
        /// The store, unless the file was named. One that is or was a member may have logged tokens.
        store: Option<Box<Context<'a>>>,
        /// What a change to the file does not do.
        warnings: Vec<String>,
    },
}

impl<'a> TokenStore<'a> {
    pub fn find(flags: &TokenFlags, context: &Context<'a>) -> Result<Self> {
        let dir = context.globals.dir.as_deref();
        let is_named = flags.named().is_some();
        if !is_named && dir.is_none() {
            return Ok(Self::Server(context.write()?));
        }
        let manifest = dir.and_then(|dir| Manifest::read(dir).ok());
        let warning = match manifest.filter(|it| it.member.is_some()).zip(dir) {
            None => None,
            Some(_) if is_named => Some(NAMED_FILE_WARNING),
            Some((manifest, _)) if manifest.format == Format::V1 => Some(NOT_UPGRADED_WARNING),
            Some((_, dir)) => match Client::socket(dir) {
                Some(client) => return Ok(Self::Server(context.configure(client)?)),
                None => Some(STOPPED_MEMBER_WARNING),
            },
        };
        Ok(Self::File {
            file: flags.for_editing(context)?,
            store: if is_named { None } else { Some(Box::new(context.on_this_machine()?)) },
            warnings: Vec::from_iter(warning.map(str::to_owned)),
        })
    }

    pub fn create(self, token: Token) -> Result<IssuedToken> {
        match self {
            Self::Server(client) => {
                let Token { name, tenant, grant, .. } = token;
                Ok(client.run(CreateToken {
                    name: name.to_string(),
                    operator: tenant.is_none(),
                    tenant,
                    grant,
                })?)
            }
            Self::File { file, store, warnings } => {
                if store_with(&token.name, store).is_some() {
                    return Err(token_name_taken(&token.name).into());
                }
                let secret = file.create(token.clone())?;
                Ok(IssuedToken::new(token.into(), &secret, warnings))
            }
        }
    }

    pub fn list(self) -> Result<Vec<ListedToken>> {
        match self {
            Self::Server(client) => Ok(client.run(ListTokens {})?.items),
            Self::File { file, store, .. } => {
                let mut in_file = file.records()?;
                let logged = store.as_deref().map(logged_tokens).unwrap_or_default();
                in_file.retain(|it| !logged.revoked_in_files.contains(&it.hash));
                let in_file = in_file.iter().map(|it| ListedToken::in_file(it, SystemClock.now()));
                Ok(in_file.chain(logged.items).collect())
            }
        }
    }

    pub fn rotate(self, name: Actor, overlap: Duration) -> Result<IssuedToken> {
        let client = match self {
            Self::Server(client) => client,
            Self::File { file, store, warnings } => match store_with(&name, store) {
                Some(store) => store.write()?,
                None => {
                    let (token, secret) = file.rotate(&name, overlap)?;
                    let token = ListedToken::in_file(&token, SystemClock.now());
                    return Ok(IssuedToken::new(token, &secret, warnings));
                }
            },
        };
        Ok(client.run(RotateToken { name, overlap_ms: whole_ms(overlap) })?)
    }

    pub fn revoke(self, name: Actor) -> Result<RevokedToken> {
        let client = match self {
            Self::Server(client) => client,
            Self::File { file, store, warnings } => {
                // The file comes first, so that a store which hangs cannot delay this.
                let was_in_file = file.revoke(&name)?;
                match store_with(&name, store) {
                    Some(store) => store.write()?,
                    None if was_in_file => return Ok(RevokedToken { warnings }),
                    None => return Err(no_such_token(&name).into()),
                }
            }
        };
        Ok(client.run(RevokeToken { name })?)
    }
}

/// Returns the store if its log has a token of this name.
fn store_with<'a>(name: &Actor, store: Option<Box<Context<'a>>>) -> Option<Box<Context<'a>>> {
    store.filter(|store| logged_tokens(store).items.iter().any(|it| it.name == *name))
}

/// Returns the tokens in the log of the store in `--dir`. A failure is only a warning, because the
/// file must stay editable while the store is locked or damaged.
pub fn logged_tokens(context: &Context<'_>) -> TokenList {
    let read = || -> Result<TokenList> {
        if Manifest::read(context.dir()?)?.format == Format::V1 {
            return Ok(TokenList::default());
        }
        let mut list = context.read()?.run(ListTokens {})?;
        list.items.retain(|it| it.logged);
        Ok(list)
    };
    read().unwrap_or_else(|failure| {
        context.out.warn(format!("any tokens in the store's log are left out: {failure}"));
        TokenList::default()
    })
}
