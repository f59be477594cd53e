use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use limbo_verify_store::sqlx::{self, Connection, SqliteConnection};
use rustix::process::Signal;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio::sync::watch;
use url::Url;

use crate::harness::{Server, wait_until};
use crate::site::{INBOX, STORE, Site, deliver, get};
use crate::size;

/// Waits for `/health` to give `status` and no word more. Only a run by hand is timed.
#[track_caller]
fn turns(server: &Server, status: u16, case: &str) {
    let began = Instant::now();
    wait_until(case, || {
        get(&server.address, "/health") == (status, String::new())
    });
    let took = began.elapsed();
    println!("{case}: {status} after {took:.1?}");
    assert!(
        status == 200 || took < size(Duration::MAX, Duration::from_secs(5)),
        "{case}"
    );
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Link {
    Up,
    Cut,
    Frozen,
    /// Only the statements that take events are held back.
    WorkersFrozen,
}

/// Stands between `listen` and a database.
struct Proxy {
    url: Url,
    link: watch::Sender<Link>,
    /// How many writes the database has been sent.
    writes: Arc<AtomicUsize>,
    _runtime: Runtime,
}

impl Proxy {
    fn to(variable: &str) -> Self {
        let mut url = Url::parse(&std::env::var(variable).expect(variable)).unwrap();
        let database = url.socket_addrs(|| None).unwrap()[0];
        let runtime = Runtime::new().unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        url.set_port(Some(listener.local_addr().unwrap().port()))
            .unwrap();
        let (link, state) = watch::channel(Link::Up);
        let writes = Arc::new(AtomicUsize::new(0));
        let counted = Arc::clone(&writes);
        runtime.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let database = TcpStream::connect(database).await.unwrap();
                tokio::spawn(relay(client, database, state.clone(), Arc::clone(&counted)));
            }
        });
        Self {
            url,
            link,
            writes,
            _runtime: runtime,
        }
    }

    fn listen(&self, site: &Site, flags: &str) -> Server {
        let mut listen = site.listen(&format!("--name health-{} {flags}", fastrand::u64(..)));
        Server::start(listen.env("LIMBO_VERIFY_STORE", self.url.as_str()))
    }
}

async fn relay(
    mut client: TcpStream,
    mut database: TcpStream,
    mut link: watch::Receiver<Link>,
    writes: Arc<AtomicUsize>,
) {
    let (mut from_client, mut to_client) = client.split();
    let (mut from_database, mut to_database) = database.split();
    let mut cut = link.clone();
    let requests = async {
        let mut buffer = vec![0; 65_536];
        while let Ok(length @ 1..) = from_client.read(&mut buffer).await {
            let takes = String::from_utf8_lossy(&buffer[..length]).contains("limbo_verify_leases");
            let passes = |link: &Link| *link == Link::Up || *link == Link::WorkersFrozen && !takes;
            let _ = link.wait_for(passes).await.map(drop);
            writes.fetch_add(1, SeqCst);
            let _ = to_database.write_all(&buffer[..length]).await;
        }
    };
    tokio::select! {
        biased;
        _ = cut.wait_for(|link| *link == Link::Cut) => {}
        () = requests => {}
        _ = tokio::io::copy(&mut from_database, &mut to_client) => {}
    }
}

const SERVERS: [(&str, &str); 4] = [
    ("TEST_POSTGRES_URL", "--inbox"),
    ("TEST_POSTGRES_URL", "--inbox -- true"),
    ("TEST_POSTGRES_URL", "-- true"),
    ("TEST_REDIS_URL", "-- true"),
];

#[test]
#[ignore = "needs a server: run scripts/test"]
fn it_follows_a_database_that_goes_away_and_comes_back() {
    for (variable, flags) in SERVERS {
        let (site, proxy) = (Site::new(), Proxy::to(variable));
        let server = proxy.listen(&site, flags);
        for fault in [Link::Cut, Link::Frozen] {
            let case = format!("{variable} {flags}, {fault:?}");
            turns(&server, 200, &case);
            proxy.link.send_replace(fault);
            turns(&server, 503, &case);
            proxy.link.send_replace(Link::Up);
        }
        turns(&server, 200, flags);
    }
}

#[test]
#[ignore = "needs a server: run scripts/test"]
fn it_tells_of_a_stalled_worker_though_deliveries_are_stored() {
    let (site, proxy) = (Site::new(), Proxy::to("TEST_POSTGRES_URL"));
    let server = proxy.listen(&site, "--inbox -- true");
    turns(&server, 200, "at the start");
    proxy.link.send_replace(Link::WorkersFrozen);
    turns(&server, 503, "a stalled worker");
    assert_eq!(deliver(&server.address, "limbo", "e1"), 200);
    proxy.link.send_replace(Link::Up);
    turns(&server, 200, "a worker that goes on");
    assert_eq!(server.next_line()["id"], "e1");
}

#[test]
#[ignore = "needs a server: run scripts/test"]
fn a_flood_of_probes_does_not_reach_the_database() {
    // A worker's own polling would be counted too.
    for (variable, flags) in [SERVERS[0], SERVERS[2], SERVERS[3]] {
        let (site, proxy) = (Site::new(), Proxy::to(variable));
        let server = proxy.listen(&site, flags);
        turns(&server, 200, flags);
        let (before, began, probes) = (
            proxy.writes.load(SeqCst),
            Instant::now(),
            size(2000, 20_000),
        );
        let address = &server.address;
        std::thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| {
                    (0..probes / 8).for_each(|_| assert_ne!(get(address, "/health").0, 0))
                });
            }
        });
        let (writes, took) = (proxy.writes.load(SeqCst) - before, began.elapsed());
        println!("{variable} {flags}: {probes} probes in {took:.1?} made {writes} writes");
        assert!(
            writes as u64 <= 20 * (took.as_secs() + 2),
            "{writes} in {took:?}"
        );
    }
}

#[test]
fn it_follows_an_sqlite_file_that_is_locked() {
    let runtime = Runtime::new().unwrap();
    for flags in [STORE, INBOX] {
        let site = Site::new();
        let server = Server::start(&mut site.script(flags, "true"));
        turns(&server, 200, flags);
        let url = format!("sqlite:{}", site.path("events.db").display());
        let mut other = runtime.block_on(SqliteConnection::connect(&url)).unwrap();
        runtime
            .block_on(sqlx::query("BEGIN IMMEDIATE").execute(&mut other))
            .unwrap();
        turns(&server, 503, flags);
        runtime.block_on(other.close()).unwrap();
        turns(&server, 200, flags);
    }
}

#[test]
fn busy_jobs_are_healthy_and_a_drain_is_not() {
    for flags in ["--store memory", INBOX] {
        let site = Site::new();
        let script = "echo started; timeout 120 sh -c 'until [ -e go ]; do sleep 0.1; done'";
        let server = Server::start(&mut site.script(&format!("{flags} --jobs 1"), script));
        let address = server.address.clone();
        let delivery = std::thread::spawn(move || deliver(&address, "limbo", "e1"));
        server.hears("started");
        // Longer than a stalled worker takes to show.
        std::thread::sleep(Duration::from_secs(5));
        turns(&server, 200, flags);
        server.signal(Signal::TERM);
        turns(&server, 503, flags);
        site.write("go", "");
        assert_eq!(delivery.join().unwrap(), 200);
    }
}
