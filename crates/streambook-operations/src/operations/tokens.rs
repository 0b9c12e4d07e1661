//! Operations on bearer tokens. A member of a cluster logs them, and a single store keeps them in
//! its server's file.

use std::{collections::BTreeSet, time::Duration};

use streambook::{
    Actor, Error, Format, Reads, Store, TenantName, TokenHash, TokenRecord, UnixMs,
    internal::{TokenInternals, no_such_token, token_name_taken},
};

use super::prelude::*;
use crate::token_file::{Secret, Token, TokenFile, TokenFileInternals};

/// The warning for a change to the token file of a member whose cluster has format 1.
pub const NOT_UPGRADED_WARNING: &str = "this holds for this member only, because the cluster has \
    format 1; after `streambook upgrade`, changes to tokens hold for the whole cluster";

/// These are actions, because neither a dry run nor a repeated reply could give a secret that works.
const fn change_route(path: &'static str) -> Route {
    Route::action(path).with_grant(Grant::Admin).with_workload(Workload::Write)
}

/// A token without its secret.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ListedToken {
    /// The actor that is recorded with its writes.
    pub name: Actor,
    /// The only tenant that it reaches, or null for the operator.
    pub tenant: Option<TenantName>,
    pub grant: Grant,
    pub created_at: UnixMs,
    /// Whether it is in the log, and so holds on every member. Otherwise it is in this server's file.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub logged: bool,
    /// Until then, a secret that a rotation replaced is still valid.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub overlap_ends_at: Option<UnixMs>,
}

impl ListedToken {
    /// Describes a token of a file, at the time `now`.
    pub fn in_file(token: &TokenRecord, now: UnixMs) -> Self {
        Self {
            name: token.name.clone(),
            tenant: token.tenant.clone(),
            grant: token.grant,
            created_at: token.created_at,
            logged: false,
            overlap_ends_at: token.overlap_ends_at(now),
        }
    }

    fn in_log(token: &TokenRecord, now: UnixMs) -> Self {
        Self { logged: true, ..Self::in_file(token, now) }
    }
}

impl From<Token> for ListedToken {
    fn from(Token { name, tenant, grant, created_at }: Token) -> Self {
        Self { name, tenant, grant, created_at, logged: false, overlap_ends_at: None }
    }
}

/// A token with its new secret.
#[derive(derive_more::Debug, Serialize, Deserialize, ToSchema)]
pub struct IssuedToken {
    pub token: ListedToken,
    /// The text for `Authorization: Bearer`. It is stored nowhere, and never shown again.
    #[debug(skip)]
    pub secret: String,
    pub warnings: Vec<String>,
}

impl IssuedToken {
    pub fn new(token: ListedToken, secret: &Secret, warnings: Vec<String>) -> Self {
        Self { token, secret: secret.reveal().to_owned(), warnings }
    }
}

/// The tokens that a server accepts.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct TokenList {
    /// Those of its file and then those of the log, each oldest first.
    pub items: Vec<ListedToken>,
    /// The hashes of the secrets that the log has revoked in every token file.
    pub revoked_in_files: BTreeSet<TokenHash>,
}

/// List the tokens of the log and of this server's file, without their secrets.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ListTokens {}

impl Routed for ListTokens {
    const ROUTE: Route = Route::read("/v1/tokens").with_grant(Grant::Admin);
}

impl Operation for ListTokens {
    type Output = TokenList;

    fn run(self, session: &Session) -> Result<Self::Output> {
        if session.moment()?.is_some() {
            return Err(invalid_argument("tokens can be listed only as they are now"));
        }
        let store = session.store()?;
        let (logged, now) = (store.logged_tokens()?, store.now());
        let in_file = file_records(session)?;
        let valid = in_file.iter().filter(|it| !logged.revoked_in_files.contains(&it.hash));
        let mut items = Vec::from_iter(valid.map(|it| ListedToken::in_file(it, now)));
        items.extend(logged.records.iter().map(|it| ListedToken::in_log(it, now)));
        items.sort_by_key(|it| (it.logged, it.created_at));
        Ok(TokenList { items, revoked_in_files: logged.revoked_in_files.clone() })
    }
}

/// Create a token, and get its secret. On a member of a cluster, it holds for every member.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CreateToken {
    /// The actor that is recorded with its writes.
    // As an `Actor`, a long name would fail to parse, and not give `limit_exceeded`.
    pub name: String,
    /// The only tenant that it reaches.
    pub tenant: Option<TenantName>,
    /// Instead of `tenant`, make it for every tenant, and for the store as a whole.
    #[serde(default)]
    pub operator: bool,
    pub grant: Grant,
}

impl Routed for CreateToken {
    const ROUTE: Route = change_route("/v1/tokens");
}

impl AsyncOperation for CreateToken {
    type Output = IssuedToken;

    async fn run_async(self, session: &Session) -> Result<Self::Output> {
        let Self { name, tenant, operator, grant } = self;
        let name = Actor::new(name)?;
        if operator == tenant.is_some() {
            return Err(invalid_argument("give either `tenant` or `operator`"));
        }
        let found = Lookup::of(&name, session)?;
        if found.is_logged || found.in_file.is_some() {
            return Err(token_name_taken(&name).into());
        }
        if !found.changes_go_to_log {
            let token = Token { name, tenant, grant, created_at: found.store.now() };
            let secret = require_file(session)?.create(token.clone())?;
            return Ok(IssuedToken::new(token.into(), &secret, found.file_warnings()));
        }
        let (secret, hash) = Secret::generate()?;
        let written = session.commit(found.store.create_token(name, tenant, grant, hash)).await?;
        let token = ListedToken::in_log(&written.result, found.store.now());
        Ok(IssuedToken::new(token, &secret, written.warnings))
    }
}

/// Give a token a new secret. On a member of a cluster, a token of its file moves into the log.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RotateToken {
    pub name: Actor,
    /// How long its earlier secrets stay valid at most. With 0 they end at once.
    pub overlap_ms: u64,
}

impl Routed for RotateToken {
    const ROUTE: Route = change_route("/v1/tokens/{name}/rotate");
}

impl AsyncOperation for RotateToken {
    type Output = IssuedToken;

    async fn run_async(self, session: &Session) -> Result<Self::Output> {
        let overlap = Duration::from_millis(self.overlap_ms);
        let found = Lookup::of(&self.name, session)?;
        let store = &found.store;
        if !found.changes_go_to_log && !found.is_logged {
            let (token, secret) = require_file(session)?.rotate(&self.name, overlap)?;
            let token = ListedToken::in_file(&token, store.now());
            return Ok(IssuedToken::new(token, &secret, found.file_warnings()));
        }
        let (secret, hash) = Secret::generate()?;
        let rotation = store.rotate_token(self.name, hash, overlap, found.in_file.clone());
        let mut written = session.commit(rotation).await?;
        written.warnings.extend(found.remove_from_file(session));
        let token = ListedToken::in_log(&written.result, store.now());
        Ok(IssuedToken::new(token, &secret, written.warnings))
    }
}

/// Revoke a token. On a member of a cluster, every member then refuses its secrets, even those that
/// are in a member's file.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RevokeToken {
    pub name: Actor,
}

/// The result of a revocation.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct RevokedToken {
    pub warnings: Vec<String>,
}

impl Routed for RevokeToken {
    const ROUTE: Route = change_route("/v1/tokens/{name}").with_method(Method::Delete);
}

impl AsyncOperation for RevokeToken {
    type Output = RevokedToken;

    async fn run_async(self, session: &Session) -> Result<Self::Output> {
        let found = Lookup::of(&self.name, session)?;
        if !found.changes_go_to_log && !found.is_logged {
            if !require_file(session)?.revoke(&self.name)? {
                return Err(no_such_token(&self.name).into());
            }
            return Ok(RevokedToken { warnings: found.file_warnings() });
        }
        let revocation = found.store.revoke_token(self.name, found.in_file.clone());
        let mut warnings = session.commit(revocation).await?.warnings;
        warnings.extend(found.remove_from_file(session));
        Ok(RevokedToken { warnings })
    }
}

/// What the log and the server's file have under one name.
struct Lookup {
    store: Store,
    /// Whether this is a member of a cluster whose format has a place for tokens.
    changes_go_to_log: bool,
    is_logged: bool,
    /// The file's token, unless the log has revoked it.
    in_file: Option<TokenRecord>,
}

impl Lookup {
    fn of(name: &Actor, session: &Session) -> Result<Self> {
        session.blocking.require()?;
        // A stale format or token would send the change to the file, where it holds for no other member.
        let store = session.store()?.reading(Reads::Linearizable);
        let logged = store.logged_tokens()?;
        let is_valid = |it: &TokenRecord| !logged.revoked_in_files.contains(&it.hash);
        Ok(Self {
            changes_go_to_log: store.is_member() && store.format()? > Format::V1,
            is_logged: logged.records.iter().any(|it| it.name == *name),
            in_file: file_records(session)?.into_iter().find(|it| it.name == *name && is_valid(it)),
            store,
        })
    }

    fn file_warnings(&self) -> Vec<String> {
        Vec::from_iter(self.store.is_member().then(|| NOT_UPGRADED_WARNING.to_owned()))
    }

    /// Removes the token that the log has just revoked. The file may be read-only, so a failure is
    /// only a warning.
    fn remove_from_file(&self, session: &Session) -> Option<String> {
        let name = &self.in_file.as_ref()?.name;
        let error = session.backend.token_file.as_ref()?.revoke(name).err()?;
        let cause = session.caller.redact(error.into()).detail;
        Some(format!("the token file still lists the token, but the log overrides it: {cause}"))
    }
}

fn file_records(session: &Session) -> Result<Vec<TokenRecord>> {
    let Some(file) = &session.backend.token_file else { return Ok(Vec::new()) };
    Ok(file.records()?)
}

fn require_file(session: &Session) -> Result<&TokenFile> {
    let missing = || Error::Unsupported("this server has no token file".to_owned());
    Ok(session.backend.token_file.as_ref().ok_or_else(missing)?)
}
