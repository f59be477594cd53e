use std::io::Write;
use std::sync::{Arc, LazyLock};

use futures_util::future::try_join_all;
use limbo_verify::receiver::{Claim, async_trait};
use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::cluster::ClusterClient;
use redis::cluster_async::ClusterConnection;
use redis::{AsyncConnectionConfig, Client, ConnectionAddr, InfoDict, RedisError, Script};
use rustls::crypto::{CryptoProvider, aws_lc_rs};

use crate::Error;
use crate::driver::{Action, FORMAT, Fault, IdRequest, IdSession, check_format};

const PREFIX: &[u8] = b"limbo-verify:";
const FORMAT_KEY: &str = "limbo-verify:format";

static APPLY: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("apply.lua")));

pub(super) enum Server {
    One(Box<Client>),
    Cluster(Box<ClusterClient>),
}

enum Session {
    One(MultiplexedConnection),
    Cluster(ClusterConnection),
}

impl Server {
    pub(super) async fn open(self: Arc<Self>) -> Result<Box<dyn IdSession>, Fault> {
        let cluster = match &*self {
            Self::One(client) => {
                let address = client.get_connection_info();
                if matches!(address.addr(), ConnectionAddr::TcpTls { .. }) {
                    choose_tls_provider();
                }
                // The link has a time limit of its own, and the default ones are under a second.
                let config = AsyncConnectionConfig::new()
                    .set_connection_timeout(None)
                    .set_response_timeout(None);
                let connection = client.get_multiplexed_async_connection_with_config(&config);
                let mut connection = connection.await?;
                if !inspect(&mut connection).await {
                    record_format(&mut connection).await?;
                    return Ok(Box::new(Session::One(connection)));
                }
                &ClusterClient::new([address.clone()])?
            }
            Self::Cluster(cluster) => {
                choose_tls_provider();
                &**cluster
            }
        };
        let mut connection = cluster.get_async_connection().await?;
        record_format(&mut connection).await?;
        Ok(Box::new(Session::Cluster(connection)))
    }
}

/// The redis crate uses the process's default provider, and rustls panics rather than choose one
/// when a program has compiled in two.
fn choose_tls_provider() {
    if CryptoProvider::get_default().is_none() {
        let _ = aws_lc_rs::default_provider().install_default();
    }
}

/// Warns of settings that lose ids, and says whether the server is part of a cluster.
async fn inspect(connection: &mut MultiplexedConnection) -> bool {
    // An ACL may forbid INFO.
    let Ok(info) = redis::cmd("INFO").query_async::<InfoDict>(connection).await else {
        return false;
    };
    let is = |name, value: &str| info.get::<String>(name).is_some_and(|found| found == value);
    if is("aof_enabled", "0") {
        tracing::warn!("Redis runs without `appendonly yes`, so a restart forgets handled ids");
    }
    if !is("maxmemory", "0") && !is("maxmemory_policy", "noeviction") {
        tracing::warn!("Redis may evict handled ids: set `maxmemory-policy noeviction`");
    }
    is("cluster_enabled", "1")
}

async fn record_format(connection: &mut impl ConnectionLike) -> Result<(), Fault> {
    let mut get = redis::cmd("GET");
    match get.arg(FORMAT_KEY).query_async(connection).await? {
        Some(found) => check_format(found)?,
        None => {
            let mut set = redis::cmd("SETNX");
            let set = set.arg(FORMAT_KEY).arg(FORMAT);
            set.exec_async(connection).await?;
        }
    }
    Ok(())
}

#[async_trait]
impl IdSession for Session {
    async fn apply(&mut self, batch: &[IdRequest]) -> Result<Vec<Claim>, Fault> {
        match self {
            Self::One(connection) => apply(connection.clone(), batch).await,
            // A script may touch only one of a cluster's slots.
            Self::Cluster(connection) => {
                let singly = batch.chunks(1).map(|one| apply(connection.clone(), one));
                Ok(try_join_all(singly).await?.concat())
            }
        }
    }

    async fn sweep(&mut self) -> Result<bool, Fault> {
        Ok(false)
    }
}

async fn apply(
    mut connection: impl ConnectionLike,
    batch: &[IdRequest],
) -> Result<Vec<Claim>, Fault> {
    let mut script = APPLY.prepare_invoke();
    let mut requests = Vec::with_capacity(32 * batch.len());
    for request in batch {
        script.key([PREFIX, request.key.as_bytes()].concat());
        let action = match request.action {
            Action::Claim => 'C',
            Action::Renew => 'R',
            Action::Complete => 'D',
            Action::Release => 'X',
        };
        let _ = match request.token {
            Some(token) => write!(requests, "{action}{token:016x} {}", request.millis),
            None => write!(requests, "{action}done {}", request.millis),
        };
    }
    let answers: String = script.arg(requests).invoke_async(&mut connection).await?;
    let claim = |answer| match answer {
        b'a' => Claim::Acquired,
        b'd' => Claim::Done,
        _ => Claim::InFlight,
    };
    Ok(answers.bytes().map(claim).collect())
}

impl From<RedisError> for Fault {
    fn from(error: RedisError) -> Self {
        let text = format!("Redis: {error}");
        match text.contains("WRONGTYPE") {
            true => Self::Row(Error::Database(text)),
            false => Self::Other(Error::Database(text)),
        }
    }
}
