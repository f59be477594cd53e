//! A connection to one server, or to the cluster that it is part of.

use std::time::Duration;

use redis::aio::{ConnectionManager, ConnectionManagerConfig};
use redis::cluster::{ClusterClient, ClusterConfig};
use redis::cluster_async::ClusterConnection;
use redis::cluster_routing::{MultipleNodeRoutingInfo, RoutingInfo};
use redis::{Client, Cmd, ConnectionAddr, ConnectionInfo, FromRedisValue, RedisResult, Value};
use rustls::crypto::{CryptoProvider, aws_lc_rs};

use super::{checks, failed};
use crate::Error;

/// How long Redis may say nothing before another connection is tried.
pub(super) const SILENCE: Duration = Duration::from_secs(10);

/// The whole cluster waits while one node is dialled, so a dead one must be given up soon.
const NODE_CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) enum Address {
    /// One server, or any node of a cluster.
    Server(Box<Client>),
    Cluster(Box<ClusterClient>),
}

pub(super) enum Connection {
    Server(ConnectionManager),
    Cluster {
        connection: ClusterConnection,
        /// Where to look for the cluster next time, besides the address.
        nodes: Vec<ConnectionInfo>,
    },
}

impl Connection {
    /// Must run on our own thread, which then drives the sockets.
    pub(super) async fn open(address: &Address, previous: Option<&Self>) -> Result<Self, Error> {
        let client = match address {
            Address::Server(client) => client,
            Address::Cluster(cluster) => {
                choose_tls_provider();
                return Self::cluster(cluster, None).await.map_err(failed);
            }
        };
        let first = client.get_connection_info();
        if matches!(first.addr(), ConnectionAddr::TcpTls { .. }) {
            choose_tls_provider();
        }
        let mut seeds = vec![first.clone()];
        if let Some(Self::Cluster { nodes, .. }) = previous {
            seeds.extend_from_slice(nodes);
        } else {
            // No retries: a call to a server that is down fails at once, and the next dials again.
            let config = ConnectionManagerConfig::new()
                .set_number_of_retries(0)
                .set_connection_timeout(Some(SILENCE))
                .set_response_timeout(None);
            let server = ConnectionManager::new_with_config((**client).clone(), config);
            let server = Self::Server(server.await.map_err(failed)?);
            if !checks::is_cluster_node(&server).await? {
                return Ok(server);
            }
        }
        let cluster = ClusterClient::new(seeds).map_err(failed)?;
        Self::cluster(&cluster, Some(first)).await.map_err(failed)
    }

    async fn cluster(client: &ClusterClient, first: Option<&ConnectionInfo>) -> RedisResult<Self> {
        // The response timeout is for each try at one node, and the redis crate tries again.
        let config = ClusterConfig::new()
            .set_connection_timeout(NODE_CONNECT_TIMEOUT)
            .set_response_timeout(SILENCE);
        let mut connection = client.get_async_connection_with_config(config).await?;
        let mut nodes = Vec::new();
        if let Some(first) = first {
            let mut slots = redis::cmd("CLUSTER");
            let ranges: Vec<Vec<Value>> = slots.arg("SLOTS").query_async(&mut connection).await?;
            // A range is its first and last slots, and then its nodes.
            let listed = ranges.iter().flat_map(|range| range.iter().skip(2));
            let mut listed: Vec<_> = listed.filter_map(host_and_port).collect();
            listed.sort();
            listed.dedup();
            nodes.extend(listed.into_iter().map(|node| sibling(first, node)));
        }
        Ok(Self::Cluster { connection, nodes })
    }

    pub(super) async fn query<T: FromRedisValue>(&self, cmd: &Cmd) -> RedisResult<T> {
        match self {
            Self::Server(server) => cmd.query_async(&mut server.clone()).await,
            Self::Cluster { connection, .. } => cmd.query_async(&mut connection.clone()).await,
        }
    }

    /// The redis crate learns of a failover only from a node's answer, and a frozen primary gives
    /// none. Asking every node for one key draws a `MOVED`, on which it reads the slots afresh.
    pub(super) async fn look_for_moved_slots(&self) {
        if let Self::Cluster { connection, .. } = self {
            let every_node = RoutingInfo::MultiNode((MultipleNodeRoutingInfo::AllNodes, None));
            let get = Cmd::get(checks::FORMAT_KEY);
            let _ = connection.clone().route_command(get, every_node).await;
        }
    }
}

fn host_and_port(node: &Value) -> Option<(String, u16)> {
    let [host, port, ..] = node.as_sequence()? else {
        return None;
    };
    let host = String::from_redis_value_ref(host).ok()?;
    Some((host, u16::from_redis_value_ref(port).ok()?))
}

/// Another node, reached with the same login and TLS settings as `first`.
fn sibling(first: &ConnectionInfo, node: (String, u16)) -> ConnectionInfo {
    let mut address = first.addr().clone();
    if let ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } =
        &mut address
    {
        (*host, *port) = node;
    }
    first.clone().set_addr(address)
}

/// The redis crate uses the process's default provider, and rustls panics rather than choose one
/// when a program has compiled in two.
fn choose_tls_provider() {
    if CryptoProvider::get_default().is_none() {
        let _ = aws_lc_rs::default_provider().install_default();
    }
}
