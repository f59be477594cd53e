//! A user's service: two replicas that share a SQLite store, behind a load balancer.

use std::collections::HashMap;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::extract::Request;
use axum::http::StatusCode;
use axum::middleware::{Next, from_fn};
use axum::response::IntoResponse;
use axum::routing::post;
use limbo_verify::{Event, Provider, Receiver, Secret};
use limbo_verify_axum::Webhook;
use limbo_verify_client::{KeyFile, ReceiverUrl, Replicas};
use limbo_verify_store::SqliteStore;
use tempfile::TempDir;
use tokio::net::{TcpListener, TcpStream};

pub(crate) const PATIENCE: Duration = Duration::from_secs(120);

/// How often the handler has finished each event.
#[derive(Clone, Default)]
pub(crate) struct Ledger(Arc<Mutex<HashMap<String, usize>>>);

impl Ledger {
    pub(crate) async fn record<P: Provider>(self, event: Event<P>) -> Result<(), Infallible> {
        *self.0.lock().unwrap().entry(event.id).or_default() += 1;
        Ok(())
    }

    pub(crate) fn len(&self) -> usize {
        self.0.lock().unwrap().len()
    }

    #[track_caller]
    pub(crate) fn assert_each_once(&self, ids: &[String]) {
        let counts = self.0.lock().unwrap();
        for id in ids {
            assert_eq!(counts.get(id), Some(&1), "{id}");
        }
        assert_eq!(counts.len(), ids.len());
    }
}

pub(crate) struct Service<P> {
    /// The load balancer's.
    pub(crate) url: String,
    pub(crate) ledger: Ledger,
    pub(crate) receivers: Vec<Receiver<P>>,
    addresses: Vec<SocketAddr>,
    down: Arc<AtomicBool>,
    folder: TempDir,
}

impl<P: Provider> Service<P> {
    /// Starts with a stand-in for the secret, which the vendor has yet to make.
    pub(crate) async fn start() -> Self {
        let balancer = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut service = Self {
            url: format!("http://{}/", balancer.local_addr().unwrap()),
            ledger: Ledger::default(),
            receivers: Vec::new(),
            addresses: Vec::new(),
            down: Arc::default(),
            folder: tempfile::tempdir().unwrap(),
        };
        service.start_replica().await;
        service.start_replica().await;
        tokio::spawn(balance(balancer, service.addresses.clone()));
        service
    }

    async fn start_replica(&mut self) {
        let key_file = self.key_file(self.receivers.len());
        std::fs::write(&key_file, "stand-in\n").unwrap();
        let database = format!("sqlite:{}", self.folder.path().join("ids.db").display());
        let store = SqliteStore::connect(&database, "shop").await.unwrap();
        let receiver = Receiver::with_key_file(key_file).store_timeout(PATIENCE);
        let receiver = receiver.start(store).await.unwrap();

        let (ledger, down) = (self.ledger.clone(), self.down.clone());
        let handle = move |webhook: Webhook<P>| webhook.once(move |event| ledger.record(event));
        let outage = from_fn(move |request: Request, next: Next| {
            let down = down.load(SeqCst);
            async move {
                match down {
                    true => StatusCode::BAD_GATEWAY.into_response(),
                    false => next.run(request).await,
                }
            }
        });
        let app = axum::Router::new().route("/", post(handle)).layer(outage);
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        self.addresses.push(listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, app.with_state(receiver.clone())).into_future());
        self.receivers.push(receiver);
    }

    fn key_file(&self, replica: usize) -> PathBuf {
        self.folder.path().join(format!("{replica}.keys"))
    }

    pub(crate) fn deploy_to(&self, replica: usize, secret: &Secret) {
        let key_file = KeyFile::open(self.key_file(replica)).unwrap();
        key_file.prepend(secret).unwrap();
    }

    /// Gives both replicas the secret, and waits until they have it.
    pub(crate) async fn deploy(&self, secret: &Secret) {
        self.deploy_to(0, secret);
        self.deploy_to(1, secret);
        let each = self.addresses.iter();
        let each = each.map(|address| ReceiverUrl::new(&format!("http://{address}/")).unwrap());
        let replicas = Replicas::new(each).unwrap().in_a_row(1);
        replicas.wait_until_accepted::<P>(secret).await.unwrap();
    }

    /// The replicas as seen from outside, through the load balancer.
    pub(crate) fn balanced(&self) -> Replicas {
        Replicas::new([ReceiverUrl::new(&self.url).unwrap()]).unwrap()
    }

    pub(crate) fn set_down(&self, down: bool) {
        self.down.store(down, SeqCst);
    }
}

/// Gives each connection to the next replica in turn.
async fn balance(listener: TcpListener, replicas: Vec<SocketAddr>) {
    for replica in replicas.into_iter().cycle() {
        let (mut client, _) = listener.accept().await.unwrap();
        tokio::spawn(async move {
            let mut replica = TcpStream::connect(replica).await?;
            replica.set_nodelay(true)?;
            client.set_nodelay(true)?;
            tokio::io::copy_bidirectional(&mut client, &mut replica).await
        });
    }
}

pub(crate) async fn until(what: &str, holds: impl Fn() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "timed out before {what}");
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
}
