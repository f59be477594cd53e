//! Redis: one key for each id, which Redis itself expires. Every command is safe to send twice.

mod checks;
mod connection;
mod server;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use limbo_verify::receiver::{Claim, EventKey, Store, StoreError, Token, async_trait};
use redis::cluster::ClusterClient;
use redis::{Client, Cmd, RedisError};

use self::connection::Address;
use self::server::Server;
use crate::Error;
use crate::driver::{Backend, StoredKey, check_name, millis};

const PREFIX: &[u8] = b"limbo-verify:";
const DONE: &str = "done";

/// Ids in Redis, on one server or a cluster. Clones share a connection.
///
/// An id is only as safe as Redis keeps it: without `appendonly yes` a restart forgets ids, and
/// any `maxmemory-policy` but `noeviction` evicts them. Their events can then be handled again.
///
/// ```no_run
/// use limbo_verify::{Limbo, Receiver, Verifier};
/// use limbo_verify_store::RedisStore;
///
/// # async fn open() -> Result<(), Box<dyn std::error::Error>> {
/// let store = RedisStore::connect("redis://127.0.0.1:6379", "billing").await?;
/// let receiver = Receiver::start(Verifier::<Limbo>::from_env()?, store).await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct RedisStore {
    name: Arc<str>,
    server: Arc<Server>,
}

impl RedisStore {
    /// A store on the server that `client` connects to, or on its cluster if it is part of one.
    /// `name` is the endpoint's.
    pub fn new(client: Client, name: &str) -> Self {
        Self::at(Address::Server(Box::new(client)), name)
    }

    /// A store on a cluster, for a client with several seed nodes or certificates of its own.
    pub fn cluster(client: ClusterClient, name: &str) -> Self {
        Self::at(Address::Cluster(Box::new(client)), name)
    }

    /// Connects to `redis://…`, or to `rediss://…` with TLS and the system's certificates. The URL
    /// of any node of a cluster stands for the whole cluster.
    pub async fn connect(url: &str, name: &str) -> Result<Self, Error> {
        let client = Client::open(Backend::Redis.url(url)?);
        let store = Self::new(client.map_err(|cause| Backend::Redis.bad_url(cause))?, name);
        store.open().await?;
        Ok(store)
    }

    fn at(address: Address, name: &str) -> Self {
        Self {
            name: name.into(),
            server: Arc::new(Server::new(address)),
        }
    }

    async fn open(&self) -> Result<(), Error> {
        check_name(&self.name)?;
        self.server.open().await
    }

    fn key(&self, key: EventKey<'_>) -> Vec<u8> {
        [PREFIX, StoredKey::new(&self.name, key).as_bytes()].concat()
    }

    fn set(&self, key: EventKey<'_>, value: &str, span: Duration) -> Cmd {
        let mut set = redis::cmd("SET");
        set.arg(self.key(key)).arg(value);
        set.arg("PX").arg(millis(span).max(1));
        set
    }

    /// Runs `lease.lua`. It is sent whole, since loading it would need every node of a cluster up.
    async fn lease(
        &self,
        action: &str,
        key: EventKey<'_>,
        token: Token,
        millis: i64,
    ) -> Result<Claim, Error> {
        let (mut eval, token) = (redis::cmd("EVAL"), stored(token));
        eval.arg(include_str!("lease.lua"))
            .arg(1)
            .arg(self.key(key));
        eval.arg(action).arg(&token).arg(millis);
        Ok(match self.server.call::<Option<Vec<u8>>>(eval).await? {
            Some(holder) if holder == token.as_bytes() => Claim::Acquired,
            Some(holder) if holder == DONE.as_bytes() => Claim::Done,
            _ => Claim::InFlight,
        })
    }
}

#[async_trait]
impl Store for RedisStore {
    async fn prepare(&self) -> Result<(), StoreError> {
        Ok(self.open().await?)
    }

    async fn claim(
        &self,
        key: EventKey<'_>,
        token: Token,
        lease: Duration,
    ) -> Result<Claim, StoreError> {
        // Most ids are new, and need no script.
        let mut set = self.set(key, &stored(token), lease);
        set.arg("NX");
        if self.server.call(set).await? {
            return Ok(Claim::Acquired);
        }
        Ok(self
            .lease("claim", key, token, millis(lease).max(1))
            .await?)
    }

    async fn renew(
        &self,
        key: EventKey<'_>,
        token: Token,
        lease: Duration,
    ) -> Result<bool, StoreError> {
        let renewal = self.lease("renew", key, token, millis(lease).max(1));
        Ok(renewal.await? == Claim::Acquired)
    }

    async fn complete(&self, key: EventKey<'_>, retention: Duration) -> Result<(), StoreError> {
        Ok(self.server.call(self.set(key, DONE, retention)).await?)
    }

    async fn release(&self, key: EventKey<'_>, token: Token) -> Result<(), StoreError> {
        self.lease("release", key, token, 0).await?;
        Ok(())
    }
}

impl fmt::Debug for RedisStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RedisStore").field(&self.name).finish()
    }
}

fn stored(token: Token) -> String {
    format!("{:016x}", token.get())
}

fn failed(error: RedisError) -> Error {
    Error::caused(format!("Redis: {error}"), None, error)
}
