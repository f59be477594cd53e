//! The HTTP server. A connection that brings no request times out, and gives up its descriptor
//! sooner if another connection needs one.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Poll;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use futures_util::{StreamExt, stream};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, watch};
use tokio::time::{sleep, timeout};
use tower::ServiceExt;

/// How long a connection, new or kept alive, has to bring a request's head.
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
/// Bounds the memory that connections hold, where descriptors are plentiful.
const MAX_CONNECTIONS: usize = 2048;
/// Descriptors for the runtime, the store, key files and name look-ups.
const RESERVED: usize = 64;
/// Descriptors for one job: a program's three pipes have two ends each while it starts.
const PER_JOB: usize = 8;

/// Serves any number of ports, which share one limit on connections.
pub(super) struct Server {
    places: Arc<Semaphore>,
    /// The connections that owe us a request or the rest of one, longest waiting first.
    idle: Mutex<BTreeMap<u64, Arc<Notify>>>,
    turns: AtomicU64,
    closing: watch::Sender<bool>,
}

impl Server {
    /// Leaves descriptors for `jobs` running at once.
    pub(super) fn new(jobs: usize) -> Arc<Self> {
        let limit = descriptor_limit();
        let spare = limit.saturating_sub(RESERVED + PER_JOB * jobs);
        Arc::new(Self {
            places: Arc::new(Semaphore::new(spare.max(limit / 4).min(MAX_CONNECTIONS))),
            idle: Mutex::default(),
            turns: AtomicU64::new(0),
            closing: watch::Sender::new(false),
        })
    }

    pub(super) fn serve(self: &Arc<Self>, listener: TcpListener, routes: Router) {
        let (server, mut closing) = (Arc::clone(self), self.closing.subscribe());
        tokio::spawn(async move {
            tokio::select! {
                () = server.accept(listener, routes) => {}
                _ = closing.changed() => {}
            }
        });
    }

    /// Takes no more requests, and waits for the answers under way.
    pub(super) async fn close(&self) {
        self.closing.send_replace(true);
        self.closing.closed().await;
    }

    async fn accept(self: Arc<Self>, listener: TcpListener, routes: Router) {
        loop {
            match listener.accept().await {
                Ok((socket, _)) => {
                    let connection = Arc::new(Connection {
                        _place: self.place().await,
                        server: Arc::clone(&self),
                        turn: AtomicU64::new(u64::MAX),
                        evicted: Arc::default(),
                    });
                    tokio::spawn(connection.serve(socket, routes.clone()));
                }
                Err(error) if error.kind() == std::io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    self.evict();
                    sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }

    async fn place(&self) -> OwnedSemaphorePermit {
        loop {
            if self.places.available_permits() == 0 {
                self.evict();
            }
            // With every connection busy, one may fall idle before any ends.
            let place = Arc::clone(&self.places).acquire_owned();
            if let Ok(Ok(place)) = timeout(Duration::from_millis(50), place).await {
                return place;
            }
        }
    }

    fn evict(&self) {
        if let Some((_, evicted)) = self.idle().pop_first() {
            evicted.notify_one();
        }
    }

    fn idle(&self) -> MutexGuard<'_, BTreeMap<u64, Arc<Notify>>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct Connection {
    server: Arc<Server>,
    _place: OwnedSemaphorePermit,
    /// Its key among the idle.
    turn: AtomicU64,
    evicted: Arc<Notify>,
}

impl Connection {
    async fn serve(self: Arc<Self>, socket: TcpStream, routes: Router) {
        let mut closing = self.server.closing.subscribe();
        self.set_idle();
        let service = service_fn(|request| Arc::clone(&self).answer(request, routes.clone()));
        let http = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEAD_TIMEOUT)
            .serve_connection(TokioIo::new(socket), service);
        tokio::pin!(http);
        tokio::select! {
            _ = &mut http => return,
            () = self.evicted.notified() => return,
            _ = closing.wait_for(|&closing| closing) => {}
        }
        http.as_mut().graceful_shutdown();
        let _ = http.await;
    }

    async fn answer(
        self: Arc<Self>,
        request: Request<Incoming>,
        routes: Router,
    ) -> Result<axum::response::Response, std::convert::Infallible> {
        // To the back of the queue, but no more: anyone can send a head and withhold the body.
        self.set_idle();
        let this = Arc::clone(&self);
        let at_end = stream::poll_fn(move |_| {
            this.set_busy();
            Poll::Ready(None)
        });
        let request =
            request.map(|body| Body::from_stream(Body::new(body).into_data_stream().chain(at_end)));
        let response = routes.oneshot(request).await;
        self.set_idle();
        response
    }

    fn set_idle(&self) {
        let turn = self.server.turns.fetch_add(1, Relaxed);
        let mut idle = self.server.idle();
        idle.remove(&self.turn.swap(turn, Relaxed));
        idle.insert(turn, Arc::clone(&self.evicted));
    }

    fn set_busy(&self) {
        self.server.idle().remove(&self.turn.load(Relaxed));
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.set_busy();
    }
}

fn descriptor_limit() -> usize {
    #[cfg(unix)]
    if let Some(limit) = rustix::process::getrlimit(rustix::process::Resource::Nofile).current {
        return limit.try_into().unwrap_or(usize::MAX);
    }
    usize::MAX
}
