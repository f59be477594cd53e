//! Redis: one key for each id, which Redis itself expires.

mod session;

use redis::Client;
use redis::cluster::ClusterClient;

use self::session::Server;
use crate::Error;
use crate::driver::{Backend, Ids, Link, store_by_ids};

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
#[derive(Clone, Debug)]
pub struct RedisStore {
    pub(crate) ids: Ids,
}

impl RedisStore {
    /// A store on the server that `client` connects to, or on its cluster if it is part of one.
    /// `name` is the endpoint's.
    pub fn new(client: Client, name: &str) -> Self {
        Self::on(Server::One(Box::new(client)), name)
    }

    /// A store on a cluster, for a client with several seed nodes or certificates of its own.
    pub fn cluster(client: ClusterClient, name: &str) -> Self {
        Self::on(Server::Cluster(Box::new(client)), name)
    }

    /// Connects to `redis://…`, or to `rediss://…` with TLS and the system's certificates. The URL
    /// of any node of a cluster stands for the whole cluster.
    pub async fn connect(url: &str, name: &str) -> Result<Self, Error> {
        let client = Client::open(Backend::Redis.url(url)?);
        let store = Self::new(client.map_err(|cause| Backend::Redis.bad_url(cause))?, name);
        store.ids.prepare().await?;
        Ok(store)
    }

    fn on(server: Server, name: &str) -> Self {
        let server = std::sync::Arc::new(server);
        let link = Link::new(move || server.clone().open());
        Self {
            ids: Ids::new(name, link),
        }
    }
}

store_by_ids!(RedisStore);
