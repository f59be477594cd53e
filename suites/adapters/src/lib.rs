//! The same routes in axum and in actix, so that one suite runs against both over real sockets.
//!
//! | Route | Served by |
//! |---|---|
//! | `/once`, `/raw` | the extractor's `once` and `once_raw` |
//! | `/layer` | the layer or middleware, around `WebhookEvent` |
//! | `/both` | `once` behind the layer |
//! | `/bytes`, `/json` | the framework's own extractor behind the layer, which answers what it got |
//! | `/eaten` | the layer, after middleware that takes the body |
//! | `/no-layer` | `WebhookEvent` alone |
//! | `/t/{tenant}/once`, `/t/{tenant}/layer` | as above, with a path parameter |

mod on_actix;
mod on_axum;

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;

use futures_util::future::BoxFuture;
use limbo_verify::{Event, Provider, Receiver};
use tokio::sync::oneshot;

/// The framework under test.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framework {
    /// axum
    Axum,
    /// actix-web
    Actix,
}

type Handler<P> = Arc<dyn Fn(Event<P>) -> BoxFuture<'static, Result<(), String>> + Send + Sync>;

/// A server on a free loopback port, with a runtime of its own. It stops when dropped.
#[derive(Debug)]
pub struct Server {
    /// Where it listens.
    pub address: SocketAddr,
    stop: oneshot::Sender<()>,
    thread: std::thread::JoinHandle<()>,
}

impl Server {
    /// Serves every route from `receiver`, with `handler` wherever a route takes a typed event.
    pub fn start<P: Provider, F: Future<Output = Result<(), String>> + Send + 'static>(
        framework: Framework,
        receiver: Receiver<P>,
        handler: impl Fn(Event<P>) -> F + Send + Sync + 'static,
    ) -> Self {
        let handler: Handler<P> = Arc::new(move |event| Box::pin(handler(event)));
        let socket = socket2::Socket::from(TcpListener::bind("127.0.0.1:0").unwrap());
        socket.listen(4096).unwrap();
        socket.set_nonblocking(true).unwrap();
        let listener = TcpListener::from(socket);
        let address = listener.local_addr().unwrap();
        let (stop, stopped) = oneshot::channel();
        let draining = receiver.clone();
        let stopped = async move {
            if stopped.await.is_ok() {
                draining.drain().await;
            }
        };
        let thread = std::thread::spawn(move || match framework {
            Framework::Axum => on_axum::serve(listener, receiver, handler, stopped),
            Framework::Actix => on_actix::serve(listener, receiver, handler, stopped),
        });
        Self {
            address,
            stop,
            thread,
        }
    }

    /// Drains the receiver, then stops the server and its runtime.
    pub fn shut_down(self) {
        self.stop.send(()).unwrap();
        self.thread.join().unwrap();
    }
}
