use std::fmt::{self, Display};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;

use super::head::{self, Head};
use super::store::Token;
use crate::run::bounds::ask;
use crate::{Keys, Refusal, Secret, SetupError};

const MAX_NAME: usize = 255;

/// The part of a request that names its tenant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TenantFrom {
    /// The path parameter of this name, percent-decoded.
    Path(&'static str),
    /// The host, in lower case and without its port.
    Host,
    /// The header of this name.
    Header(&'static str),
}

/// What a look-up found: who the tenant is, and the only keys to try.
#[derive(Clone, Debug)]
pub struct Tenant {
    pub(super) id: String,
    pub(super) keys: Keys,
}

impl Tenant {
    /// `id` scopes the tenant's event ids, and is what handlers see.
    ///
    /// Take it from your own record, not from the request. The name in a request is unsigned, so
    /// if `acme` and `ACME` found the same keys under two ids, one event could be replayed to both.
    pub fn new(id: impl Into<String>, keys: impl Into<Keys>) -> Self {
        Self {
            id: id.into(),
            keys: keys.into(),
        }
    }
}

type Found = Result<Option<Tenant>, String>;

pub(super) struct Tenants {
    from: TenantFrom,
    look_up: Box<dyn Fn(String) -> BoxFuture<'static, Found> + Send + Sync>,
    /// Hashed in place of an unknown tenant's keys, so that its refusal takes as long.
    pub(super) decoy: Keys,
}

impl Tenants {
    pub(super) fn new<F, Fut, E>(from: TenantFrom, look_up: F) -> Result<Self, SetupError>
    where
        F: Fn(String) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<Option<Tenant>, E>> + Send + 'static,
        E: Display,
    {
        let look_up = Arc::new(look_up);
        Ok(Self {
            from,
            look_up: Box::new(move |name| {
                let look_up = Arc::clone(&look_up);
                Box::pin(async move { look_up(name).await.map_err(|error| format!("{error:#}")) })
            }),
            decoy: Secret::new(Token::random().get().to_string())?.into(),
        })
    }

    /// The name in the request, which is empty if it has none.
    pub(super) fn name_in(&self, head: &mut impl Head) -> Result<String, Refusal> {
        fn text(head: &impl Head, header: &str) -> String {
            let value = head::joined(head, header);
            String::from_utf8(value.trim_ascii().to_vec()).unwrap_or_default()
        }
        match self.from {
            TenantFrom::Path(name) => head.path_parameter(name).ok_or_else(|| {
                Refusal::Misconfigured(format!(
                    "the tenant comes from the path parameter {{{name}}}: add it to the route, and \
                     put any layer or middleware on that route, not around the whole app"
                ))
            }),
            TenantFrom::Header(name) => Ok(text(head, &name.to_ascii_lowercase())),
            TenantFrom::Host => {
                let authority = head.authority().map(str::to_owned);
                let authority = authority.unwrap_or_else(|| text(head, "host"));
                let host = match authority.rsplit_once(':') {
                    Some((host, port)) if !port.ends_with(']') => host,
                    _ => &authority,
                };
                Ok(host.trim_end_matches('.').to_ascii_lowercase())
            }
        }
    }

    pub(super) async fn find(
        &self,
        name: &str,
        limit: Duration,
    ) -> Result<Option<Tenant>, Refusal> {
        if name.is_empty() || name.len() > MAX_NAME || name.contains(char::is_control) {
            return Ok(None);
        }
        ask("tenant look-up", limit, (self.look_up)(name.to_owned()))
            .await
            .map_err(Refusal::Unavailable)
    }
}

impl fmt::Debug for Tenants {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Tenants").field(&self.from).finish()
    }
}
