//! Operations on tenants.

use streambook::{TenantName, UnixMs};

use super::prelude::*;
use crate::caller::Scope;

/// The token of a page that held only `default`, which has no record to continue from.
const AFTER_DEFAULT: &str = "default";

/// One named catalog.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ListedTenant {
    pub name: TenantName,
    /// When it was created. The tenant `default` never was.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub created_at: Option<UnixMs>,
}

/// List the tenants that the caller may see.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ListTenants {}

impl Routed for ListTenants {
    const ROUTE: Route = Route::list("/v1/tenants").with_audience(Audience::Anyone);
}

impl Operation for ListTenants {
    type Output = Page<ListedTenant>;

    fn run(self, session: &Session) -> Result<Self::Output> {
        let listing = session.store()?.list_tenants()?;
        let limit = session.page_limit()?;
        let default = ListedTenant { name: TenantName::default(), created_at: None };
        let listed =
            |it: streambook::Tenant| ListedTenant { name: it.name, created_at: it.created_at };
        let mut page = Page { items: Vec::new(), next_page_token: None, index: listing.index() };
        if let Scope::Tenant(own) = &session.caller.scope {
            let first = listing.starting_with(own.as_str()).page(1)?.items.into_iter().map(listed);
            page.items.extend(first.chain([default]).filter(|it| it.name == *own));
            return Ok(page);
        }
        let token = session.common.page_token.as_deref();
        if token.is_none() {
            page.items.push(default);
        }
        if page.items.len() == limit {
            return Ok(Page { next_page_token: Some(AFTER_DEFAULT.to_owned()), ..page });
        }
        let token = token.filter(|it| *it != AFTER_DEFAULT).map(str::parse).transpose()?;
        let created = listing.after(token).page(limit - page.items.len())?;
        page.items.extend(created.items.into_iter().map(listed));
        Ok(Page { next_page_token: created.next_page_token.map(|it| it.to_string()), ..page })
    }
}

/// Create a tenant.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CreateTenant {
    pub name: TenantName,
}

impl Routed for CreateTenant {
    const ROUTE: Route = Route::write(Method::Post, "/v1/tenants")
        .with_grant(Grant::Admin)
        .with_target(Target::Creation);
}

impl AsyncOperation for CreateTenant {
    type Output = Written<()>;

    async fn run_async(self, session: &Session) -> Result<Self::Output> {
        session.commit(session.store()?.create_tenant(&self.name)).await
    }
}
