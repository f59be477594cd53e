//! Servers on loopback for deliveries to reach.

use std::sync::{Arc, Mutex};

use axum::Router;
use axum::body::Bytes;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use limbo_verify::{Provider, Refusal, Secret, Verifier};
use serde_json::Value;
use tokio::net::{TcpListener, TcpSocket};

#[derive(Clone)]
pub(crate) struct Seen {
    pub(crate) path: String,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Bytes,
}

impl Seen {
    pub(crate) fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }

    pub(crate) fn check<P: Provider>(&self, verifier: &Verifier<P>) -> Result<(), Refusal> {
        let signature = P::find_signature(&self.headers);
        verifier.verify(&self.body, &signature).map(drop)
    }

    pub(crate) fn is_signed<P: Provider>(&self, secret: &Secret) -> bool {
        self.check(&Verifier::<P>::new(secret.clone())).is_ok()
    }
}

type Reply = Box<dyn Fn(&Seen) -> Response + Send>;

/// Records each request, and answers as it was last told to.
pub(crate) struct Endpoint {
    pub(crate) url: String,
    state: Arc<Mutex<(Vec<Seen>, Reply)>>,
}

impl Endpoint {
    pub(crate) async fn answering(status: u16) -> Self {
        let state = Arc::new(Mutex::new((Vec::new(), fixed(status))));
        let shared = state.clone();
        let record = async move |uri: Uri, headers, body| {
            let path = uri.to_string();
            let seen = Seen {
                path,
                headers,
                body,
            };
            let mut state = shared.lock().unwrap();
            state.0.push(seen.clone());
            state.1(&seen)
        };
        let url = serve(Router::new().fallback(record)).await;
        Self { url, state }
    }

    pub(crate) fn answer(&self, status: u16) {
        self.state.lock().unwrap().1 = fixed(status);
    }

    pub(crate) fn reply<R: IntoResponse>(&self, reply: impl Fn(&Seen) -> R + Send + 'static) {
        self.state.lock().unwrap().1 = Box::new(move |seen| reply(seen).into_response());
    }

    pub(crate) fn seen(&self) -> Vec<Seen> {
        self.state.lock().unwrap().0.clone()
    }
}

fn fixed(status: u16) -> Reply {
    Box::new(move |_| StatusCode::from_u16(status).unwrap().into_response())
}

pub(crate) async fn listen() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/hook", listener.local_addr().unwrap());
    (listener, url)
}

pub(crate) async fn serve(router: Router) -> String {
    let (listener, url) = listen().await;
    tokio::spawn(axum::serve(listener, router).into_future());
    url
}

/// A port that refuses connections, and that nothing else can take while the socket lives.
pub(crate) fn dead_port() -> (TcpSocket, String) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let url = format!("http://{}/hook", socket.local_addr().unwrap());
    (socket, url)
}
