//! The app of `docs/any-language.md`, run as it is written there, with the official package.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use tokio::net::TcpSocket;

use crate::forward::App;
use crate::harness::{PROVIDERS, Server, wait_until};
use crate::site::{FORWARD_SECRET, INBOX, Killed, STORE, Site, deliver, event, get, post, request};
use crate::size;

const PAGE: &str = include_str!("../../../docs/any-language.md");
const PACKAGES: [&str; 2] = ["flask==3.1.3", "standardwebhooks==1.4.2"];

static INSTALLED: LazyLock<PathBuf> = LazyLock::new(|| {
    let cache = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let installed = cache.join(PACKAGES.join("+"));
    if !installed.exists() {
        let fresh = tempfile::tempdir_in(cache).unwrap();
        let mut pip = Command::new("python3");
        pip.args(["-m", "pip", "install", "--target"])
            .arg(fresh.path());
        let output = pip.args(PACKAGES).output().expect("python3 is needed");
        assert!(output.status.success(), "{output:?}");
        // Another process may have been quicker.
        let _ = std::fs::rename(&fresh, &installed);
    }
    installed
});

struct Python<'a> {
    site: &'a Site,
    address: String,
    /// Bound but not listening, it keeps the port ours while the app is down.
    _port: TcpSocket,
}

impl<'a> Python<'a> {
    fn new(site: &'a Site) -> Self {
        let (_, sample) = PAGE.split_once("```python").unwrap();
        site.write("app.py", sample.split_once("```").unwrap().0);
        site.write("models.py", include_str!("models.py"));
        let port = TcpSocket::new_v4().unwrap();
        port.set_reuseaddr(true).unwrap();
        port.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let address = port.local_addr().unwrap().to_string();
        Self {
            site,
            address,
            _port: port,
        }
    }

    fn command(&self) -> Command {
        let mut python = Command::new("python3");
        python
            .current_dir(self.site.path(""))
            .env("PYTHONPATH", &*INSTALLED);
        python.env("LIMBO_VERIFY_FORWARD_SECRET", FORWARD_SECRET);
        python
    }

    fn start(&self) -> Killed {
        let port = self.address.rsplit(':').next().unwrap();
        let mut flask = self.command();
        flask.args(["-m", "flask", "run", "--host", "127.0.0.1", "--port", port]);
        let app = Killed(
            flask
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .unwrap(),
        );
        wait_until("the app listens", || get(&self.address, "/").0 == 404);
        app
    }

    fn listen(&self, flags: &str, secret: &str) -> Server {
        let flags = format!("{flags} --forward http://{}/webhooks", self.address);
        Server::start(
            self.site
                .listen(&flags)
                .env("LIMBO_VERIFY_FORWARD_SECRET", secret),
        )
    }

    fn tables(&self) -> Value {
        let output = self.command().arg("models.py").output().unwrap();
        serde_json::from_slice(&output.stdout).unwrap()
    }
}

#[test]
#[ignore = "installs Python packages: run scripts/test"]
fn the_official_package_accepts_what_we_forward_and_refuses_it_once_changed() {
    let site = Site::new();
    let python = Python::new(&site);
    let _app = python.start();
    let server = python.listen(
        STORE,
        &format!("{}\r\n", FORWARD_SECRET.trim_end_matches('=')),
    );
    for provider in PROVIDERS {
        assert_eq!(deliver(&server.address, provider, "é.1"), 200);
    }
    assert_eq!(python.tables()["events"].as_array().unwrap().len(), 3);

    let server = python.listen(STORE, "whsec_YW5vdGhlci1zZWNyZXQtZm9yLXRoZS10ZXN0cw==");
    assert_eq!(deliver(&server.address, "limbo", "e2"), 500);
    server.hears("the app answered 401");

    let recorder = App::start(200);
    let server = recorder.behind(&site, STORE);
    assert_eq!(deliver(&server.address, "limbo", "e3"), 200);
    let sent = recorder.next();
    let [id, time, signature] = ["id", "timestamp", "signature"].map(|name| sent.fact(name));
    let body = str::from_utf8(&sent.body).unwrap();
    let answer = |id: &str, time: &str, body: &str| {
        let head = format!(
            "webhook-id: {id}\r\nwebhook-timestamp: {time}\r\nwebhook-signature: {signature}\r\n"
        );
        request(&python.address, "POST /webhooks", &head, body).0
    };
    let later = (time.parse::<i64>().unwrap() + 1).to_string();
    assert_eq!(answer(id, time, &body.replace("e3", "e4")), 401);
    assert_eq!(answer(&format!("{id}_replay1"), time, body), 401);
    assert_eq!(answer(id, &later, body), 401);
    assert_eq!(answer(id, time, body), 204);
}

/// Four events for each record in turn, and the status that each record ends in.
fn histories(records: usize) -> (Vec<(&'static str, Value)>, BTreeMap<String, &'static str>) {
    const ALBUM: [&str; 5] = ["draft", "pending", "approved", "delivered", "taken_down"];
    const MESSAGE: [&str; 4] = ["queued", "submitted", "sent", "delivered"];
    const FILE: [&str; 4] = [
        "DOCUMENT_EXTRACTION_FAILED",
        "DOCUMENT_EXTRACTED",
        "DOCUMENT_VALIDATED",
        "DOCUMENT_REVIEWED",
    ];
    let began = Timestamp::now() - SignedDuration::from_hours(1);
    let (mut events, mut ends) = (Vec::new(), BTreeMap::new());
    for (n, step) in (0..records).flat_map(|n| (0..4).map(move |step| (n, step))) {
        let (provider, id) = (PROVIDERS[n % 3], format!("e{n}.{step}"));
        let time = json!(began + SignedDuration::from_mins(step as i64));
        let (record, status, event) = match provider {
            "limbo" => {
                let (from, to) = (ALBUM[step], ALBUM[step + 1]);
                let data = json!({"album": {"id": n, "title": "t"}, "previous_status": from, "status": to});
                let mut event = event(provider, &id, "album.status_changed", data);
                event["created_at"] = time;
                (format!("album:{n}"), to, event)
            }
            "labyrinthe" => {
                let data = json!({"message_id": format!("é {n}"), "recipient": "1", "status": MESSAGE[step]});
                let event = event(provider, &id, "message.status_changed", data);
                (format!("message:é {n}"), MESSAGE[step], event)
            }
            _ => {
                let data =
                    json!({"status": "success", "acceptedRowsCount": 1, "totalRowsCount": 1});
                let mut event = event(provider, &id, FILE[step], data);
                (event["timestamp"], event["fileId"]) = (time, json!(format!("f{n}")));
                (format!("file:f{n}"), FILE[step], event)
            }
        };
        events.push((provider, event));
        ends.insert(record, status);
    }
    (events, ends)
}

fn deliver_all(server: &Server, events: &[(&str, Value)]) {
    let address = &server.address;
    std::thread::scope(|scope| {
        for share in events.chunks(events.len().div_ceil(8)) {
            scope.spawn(move || {
                for (provider, event) in share {
                    let mut event = event.clone();
                    if *provider == "labyrinthe" {
                        event["timestamp"] = json!(Timestamp::now().as_second());
                    }
                    wait_until("it is acknowledged", || {
                        post(address, provider, &event) == 200
                    });
                }
            });
        }
    });
}

#[test]
#[ignore = "installs Python packages: run scripts/test"]
fn with_the_app_stopped_and_listen_killed_every_event_arrives_and_every_status_ends_right() {
    let (mut events, ends) = histories(size(100, 2500));
    fastrand::Rng::with_seed(1).shuffle(&mut events);
    let quarters: Vec<_> = events.chunks(events.len() / 4).collect();
    let site = Site::new();
    let python = Python::new(&site);

    let app = python.start();
    let server = python.listen(INBOX, FORWARD_SECRET);
    deliver_all(&server, quarters[0]);
    drop(app);
    deliver_all(&server, quarters[1]);
    server.hears("cannot connect to the app");
    let _app = python.start();
    deliver_all(&server, quarters[2]);
    drop(server);
    let unfinished = site.inbox("list").len();
    let server = python.listen(INBOX, FORWARD_SECRET);
    deliver_all(&server, quarters[2]);
    deliver_all(&server, quarters[3]);

    // The killed listener's leases must run out first.
    let began = Instant::now();
    while !site.inbox("list").is_empty() {
        assert!(
            began.elapsed() < Duration::from_secs(600),
            "{:?}",
            site.inbox("list")[0]
        );
        std::thread::sleep(Duration::from_secs(1));
    }
    let tables = python.tables();
    let arrived = tables["events"].as_array().unwrap();
    let id = |event: &Value| event.get("id").unwrap_or(&event["eventId"]).to_string();
    let sent: BTreeSet<_> = events.iter().map(|(_, event)| id(event)).collect();
    assert_eq!(arrived.iter().map(id).collect::<BTreeSet<_>>(), sent);
    assert_eq!(arrived.len(), sent.len());
    assert_eq!(tables["statuses"], json!(ends));
    println!(
        "{} events of {} records; {unfinished} unfinished at the kill",
        sent.len(),
        ends.len()
    );
}
