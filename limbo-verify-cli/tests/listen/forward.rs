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

pub(crate) struct Forwarded {
    peer: SocketAddr,
    headers: HeaderMap,
    pub(crate) body: Bytes,
}

impl Forwarded {
    pub(crate) fn fact(&self, name: &str) -> &str {
        self.headers[format!("webhook-{name}")].to_str().unwrap()
    }
}

/// Answers with `status`, or never if that is 0.
pub(crate) struct App {
    url: String,
    status: Arc<AtomicU16>,
    requests: mpsc::Receiver<Forwarded>,
    _runtime: tokio::runtime::Runtime,
}

impl App {
    pub(crate) fn start(status: u16) -> Self {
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

    pub(crate) fn behind(&self, site: &Site, flags: &str) -> Server {
        let mut listen = site.listen(&format!("{flags} --forward {}", self.url));
        Server::start(listen.env("LIMBO_VERIFY_FORWARD_SECRET", FORWARD_SECRET))
    }

    pub(crate) fn next(&self) -> Forwarded {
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
fn a_failure_is_stored_with_its_status_and_retried_under_the_same_id() {
    let (site, app) = (Site::new(), App::start(302));
    let server = app.behind(&site, INBOX);
    assert_eq!(deliver(&server.address, "limbo", "e1"), 200);
    let first = app.next();
    assert_eq!(
        site.failed_event()["last_error"],
        "the app answered 302 Found"
    );
    app.status.store(200, SeqCst);
    let second = app.next();
    assert_eq!(first.fact("id"), second.fact("id"));
    assert_ne!(first.fact("timestamp"), second.fact("timestamp"));
    assert_eq!([first.fact("attempt"), second.fact("attempt")], ["1", "2"]);
    site.wait_until_all_are_done();
}

#[test]
fn a_replay_has_an_id_of_its_own_in_all_its_attempts() {
    let (site, app) = (Site::new(), App::start(200));
    let server = app.behind(&site, INBOX);
    assert_eq!(deliver(&server.address, "limbo", "e1"), 200);
    let original = app.next();
    site.wait_until_all_are_done();
    app.status.store(500, SeqCst);
    site.replay("e1");
    let failed = app.next();
    app.status.store(200, SeqCst);
    let retried = app.next();
    site.wait_until_all_are_done();
    site.replay("e1");
    let all = [original, failed, retried, app.next()];
    assert_eq!(
        all.each_ref().map(|request| request.fact("replay")),
        ["0", "1", "1", "2"]
    );
    let [original, failed, retried, again] = all.each_ref().map(|request| request.fact("id"));
    assert_eq!(failed, retried);
    assert!(original != failed && failed != again && again != original);
}

#[test]
fn an_app_that_is_down_costs_no_attempt_and_its_url_is_not_told() {
    let (site, (_port, url)) = (Site::new(), dead_port());
    let url = url.replace("//", "//user:hunter2@") + "?token=hunter2";
    let server = Server::start(&mut site.listen(&format!("{INBOX} --forward {url}")));
    assert_eq!(deliver(&server.address, "limbo", "e1"), 200);
    let event = site.failed_event();
    let error = event["last_error"].as_str().unwrap();
    assert!(
        error.contains("refused") && !error.contains("hunter2"),
        "{error}"
    );
    assert_eq!(event["attempts"], 0);

    let server = Server::start(&mut site.listen(&format!("--store memory --forward {url}")));
    assert_eq!(deliver(&server.address, "limbo", "e1"), 500);
    assert!(!server.hears("cannot connect").contains("hunter2"));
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
