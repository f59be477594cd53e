//! A network between us and the test's PostgreSQL, which can be slow, or lose things.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::operator::{address, through};

/// Only the statement that takes events has this.
const TAKE: &[u8] = b"RETURNING bytes";

#[derive(Default)]
pub(super) struct Proxy {
    pub(super) url: String,
    /// Of replies, in bytes a second. Zero is no limit.
    pub(super) rate: AtomicU64,
    /// How many more takes are to reach the server, and lose their connection at the reply.
    pub(super) takes_to_cut: AtomicU64,
    /// Closes every connection, new ones too.
    pub(super) is_down: AtomicBool,
    /// Connections from before it last rose stay open at both ends, and pass nothing.
    era: AtomicU64,
}

impl Proxy {
    pub(super) async fn to(url: &str) -> Arc<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let proxy = Arc::new(Self {
            url: through(url, &listener.local_addr().unwrap().to_string()),
            ..Self::default()
        });
        let (shared, server) = (proxy.clone(), address(url).to_owned());
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let server = TcpStream::connect(&server).await.unwrap();
                tokio::spawn(shared.clone().pass(client, server));
            }
        });
        proxy
    }

    /// As a firewall that forgets its table does.
    pub(super) fn silence_connections(&self) {
        self.era.fetch_add(1, SeqCst);
    }

    async fn pass(self: Arc<Self>, mut client: TcpStream, mut server: TcpStream) -> Option<()> {
        client.set_nodelay(true).ok()?;
        server.set_nodelay(true).ok()?;
        let (era, mut is_doomed) = (self.era.load(SeqCst), false);
        let (mut request, mut reply) = (vec![0; 1 << 16], vec![0; 1 << 16]);
        loop {
            let (read, is_reply) = tokio::select! {
                read = client.read(&mut request) => (read, false),
                read = server.read(&mut reply) => (read, true),
            };
            if self.era.load(SeqCst) != era {
                return std::future::pending().await;
            }
            let read = read.ok().filter(|&read| read > 0)?;
            if self.is_down.load(SeqCst) || (is_reply && is_doomed) {
                return None;
            }
            if is_reply {
                if let Some(micros) = (read as u64 * 1_000_000).checked_div(self.rate.load(SeqCst))
                {
                    tokio::time::sleep(Duration::from_micros(micros)).await;
                }
                client.write_all(&reply[..read]).await.ok()?;
            } else {
                let is_take = request[..read].windows(TAKE.len()).any(|w| w == TAKE);
                is_doomed = is_take && self.takes_to_cut.load(SeqCst) > 0;
                self.takes_to_cut.fetch_sub(is_doomed.into(), SeqCst);
                server.write_all(&request[..read]).await.ok()?;
            }
        }
    }
}
