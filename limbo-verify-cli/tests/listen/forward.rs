use std::net::SocketAddr;
use std::sync::atomic::{AtomicU16, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use axum::Router;
use axum::body::Bytes;
use axum::extract::ConnectInfo;
use axum::http::{HeaderMap, StatusCode};
use percent_encoding::percent_decode_str;
use serde_json::json;

use crate::harness::{PROVIDERS, Run, Server, dead_port};
use crate::site::{FORWARD_SECRET, INBOX, STORE, Site, deliver, event, post};

struct Forwarded {
    peer: SocketAddr,
    headers: HeaderMap,
    body: Bytes,
}

impl Forwarded {
    fn fact(&self, name: &str) -> &str {
        self.headers[format!("webhook-{name}")].to_str().unwrap()
    }
}

/// Answers with `status`, or never if that is 0.
struct App {
    url: String,
    status: Arc<AtomicU16>,
    requests: mpsc::Receiver<Forwarded>,
    _runtime: tokio::runtime::Runtime,
}

impl App {
    fn start(status: u16) -> Self {
        let (seen, requests) = mpsc::channel();
        let status = Arc::new(AtomicU16::new(status));
        let answer = Arc::clone(&status);
        let routes = Router::new().fallback(async move |ConnectInfo(peer), headers, body| {
            let status = StatusCode::from_u16(answer.load(SeqCst));
            let _ = seen.send(Forwarded {
                peer,
                headers,
                body,
            });
            match status {
                Ok(status) => (status, [("location", "/login")], FORWARD_SECRET),
                Err(_) => std::future::pending().await,
            }
        });
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let listener = runtime
            .block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))
            .unwrap();
        let url = format!("http://{}/hook", listener.local_addr().unwrap());
        let service = routes.into_make_service_with_connect_info::<SocketAddr>();
        runtime.spawn(async { axum::serve(listener, service).await });
        Self {
            url,
            status,
            requests,
            _runtime: runtime,
        }
    }

    fn behind(&self, site: &Site, flags: &str) -> Server {
        let mut listen = site.listen(&format!("{flags} --forward {}", self.url));
        Server::start(listen.env("LIMBO_VERIFY_FORWARD_SECRET", FORWARD_SECRET))
    }

    fn next(&self) -> Forwarded {
        self.requests.recv_timeout(Duration::from_secs(60)).unwrap()
    }
}

#[test]
fn every_vendors_bytes_arrive_over_kept_connections_with_ids_apart() {
    let kinds = ["delivery.created", "balance.low", "DOCUMENT_REVIEWED"];
    for flags in [STORE, INBOX] {
        let (site, app) = (Site::new(), App::start(202));
        let server = app.behind(&site, flags);
        let (mut ids, mut peers) = (Vec::new(), Vec::new());
        for (provider, kind) in PROVIDERS.into_iter().zip(kinds) {
            for id in ["e.1", "e.2", "e.3"] {
                let event = event(provider, id, kind, json!("does not fit"));
                assert_eq!(post(&server.address, provider, &event), 200);
                assert_eq!(post(&server.address, provider, &event), 200);
                assert_eq!(server.next_line()["id"], id);
                let request = app.next();
                assert_eq!(request.body, event.to_string());
                let facts = ["provider", "event-id", "event-type"].map(|name| request.fact(name));
                assert_eq!(facts, [provider, id, kind]);
                assert_eq!(request.headers["content-type"], "application/json");
                let head = format!("{:?}", request.headers);
                assert!(
                    !head.contains("whsec_") && !head.contains("for-tests"),
                    "{head}"
                );
                assert!(!request.fact("id").contains('.'));
                ids.push(request.fact("id").to_owned());
                peers.push(request.peer);
            }
        }
        ids.sort();
        ids.dedup();
        peers.dedup();
        assert_eq!(ids.len(), 9);
        assert!(peers.len() < 9, "{peers:?}");
        assert!(app.requests.try_recv().is_err());
    }
}

#[test]
fn only_a_2xx_finishes_an_event_and_no_redirect_is_followed() {
    let (site, app) = (Site::new(), App::start(0));
    let server = app.behind(&site, &format!("{STORE} --timeout 5"));
    let mut ids = Vec::new();
    for status in [0, 302, 307, 404, 500, 200] {
        app.status.store(status, SeqCst);
        let answer = deliver(&server.address, "labyrinthe", "e1");
        assert_eq!(answer, if status == 200 { 200 } else { 500 });
        ids.push(app.next().fact("id").to_owned());
        assert!(app.requests.try_recv().is_err());
    }
    assert!(ids.iter().all(|id| *id == ids[0]));
}

#[test]
fn outside_text_stays_text_in_a_header() {
    let (site, app) = (Site::new(), App::start(200));
    let server = app.behind(&site, "--store memory");
    for text in ["a\r\nwebhook-provider: limai", " é%41+\0\u{7f} "] {
        assert_eq!(
            post(
                &server.address,
                "limbo",
                &event("limbo", text, text, json!({}))
            ),
            200
        );
        let request = app.next();
        for name in ["event-id", "event-type"] {
            assert_eq!(
                percent_decode_str(request.fact(name))
                    .decode_utf8()
                    .unwrap(),
                text
            );
        }
        let providers = request.headers.get_all("webhook-provider");
        assert_eq!(providers.iter().collect::<Vec<_>>(), ["limbo"]);
    }
    assert_eq!(deliver(&server.address, "limbo", &"é".repeat(5000)), 200);
    assert!(app.next().fact("event-id").starts_with("sha256:"));
}

#[test]
fn loopback_needs_no_secret_and_takes_no_proxy() {
    let (site, app, proxy) = (Site::new(), App::start(200), App::start(200));
    let url = app.url.replace("127.0.0.1", "LocalHost");
    let mut listen = site.listen(&format!("--store memory --forward {url}"));
    let server = Server::start(
        listen
            .env("http_proxy", &proxy.url)
            .env("ALL_PROXY", &proxy.url),
    );
    assert_eq!(deliver(&server.address, "limbo", "e1"), 200);
    assert!(proxy.requests.try_recv().is_err());
    assert!(!app.next().headers.contains_key("webhook-signature"));
}

#[test]
fn an_unsafe_set_up_is_refused_without_telling_the_secret() {
    let (site, (_port, url)) = (Site::new(), dead_port());
    let forward = |url: &str| site.listen(&format!("--store memory --forward {url}"));
    // These are refused at start-up, and have no address.
    for remote in [
        "http://app.invalid/",
        "https://127.0.0.1.invalid/",
        "http://localhost@app.invalid/",
    ] {
        forward(remote)
            .run()
            .assert_setup_error("LIMBO_VERIFY_FORWARD_SECRET");
    }
    forward("localhost:8000")
        .run()
        .assert_setup_error("http or https");
    site.listen(&format!("--forward {url}"))
        .run()
        .assert_setup_error("--store");
    assert_eq!(forward(&format!("{url} -- true")).run().status, Some(2));
    for secret in [
        "",
        "whsec_",
        "${hunter2}",
        "whsec_hunter2A",
        "whsec_hunter2-is-long-but-not-base64",
    ] {
        let ran = forward(&url)
            .env("LIMBO_VERIFY_FORWARD_SECRET", secret)
            .run();
        ran.assert_setup_error("LIMBO_VERIFY_FORWARD_SECRET");
        assert!(!ran.stderr.contains("hunter2"), "{ran:?}");
    }
}
