//! Redis: silent connections, narrow ACLs, failovers, and the keys of format 1.

use std::cell::Cell;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use limbo_verify::receiver::{Claim, EventKey, Store, StoreError, Token};
use limbo_verify_store::RedisStore;
use redis::aio::MultiplexedConnection;
use redis::cluster::ClusterClient;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};

use crate::db::{Db, authority, connection, variable};
use crate::events::{HOUR, ms, until};
use crate::fleet::{Process, assert_once_each, logged, new_sample, replica};
use crate::server::Server;

const LONG: Duration = Duration::from_secs(120);

async fn claim(store: &RedisStore, id: &str) -> Result<Claim, StoreError> {
    let key = EventKey::new("limbo", None, id);
    store.claim(key, Token::random(), HOUR).await
}

/// Whether a new id is claimed within the receiver's default time limit.
async fn serves(store: &RedisStore) -> bool {
    let id = fastrand::u64(..).to_string();
    let answer = timeout(ms(3000), claim(store, &id)).await;
    matches!(answer, Ok(Ok(Claim::Acquired)))
}

/// The administrator of one of the shared servers.
async fn admin(name: &str) -> MultiplexedConnection {
    let (dir, url) = (variable("TEST_SERVERS"), variable("TEST_REDIS_URL"));
    let password = url.split([':', '@']).nth(2).unwrap();
    let url = format!("redis+unix://{dir}/{name}.sock?pass={password}");
    connection(&redis::Client::open(url).unwrap()).await
}

async fn command(redis: &mut MultiplexedConnection, words: &str) -> redis::Value {
    let mut command = redis::Cmd::new();
    command.arg(words.split(' ').collect::<Vec<_>>());
    command.query_async(redis).await.unwrap()
}

/// Makes `db` log in as a user of its own, who is refused the `denied` commands.
async fn restrict(db: &mut Db, servers: &[&str], denied: &str) {
    let user = format!("{} on >secret ~limbo-verify:* +@all {denied}", db.name);
    for server in servers {
        command(&mut admin(server).await, &format!("ACL SETUSER {user}")).await;
    }
    let (scheme, address) = (db.url.split(':').next(), db.url.rsplit('@').next());
    db.url = format!(
        "{}://{}:secret@{}",
        scheme.unwrap(),
        db.name,
        address.unwrap()
    );
}

/// A relay to `db`'s server. Adding to the counter silences the connections made before.
async fn relay(db: &Db) -> (RedisStore, Arc<AtomicUsize>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (login, address) = db.url.rsplit_once('@').unwrap();
    let url = format!("{login}@{}", listener.local_addr().unwrap());
    let (address, cuts) = (address.to_owned(), Arc::new(AtomicUsize::new(0)));
    let counter = Arc::clone(&cuts);
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            let mut server = TcpStream::connect(&address).await.unwrap();
            let (born, cuts) = (cuts.load(SeqCst), Arc::clone(&cuts));
            tokio::spawn(async move {
                let mut copy = Box::pin(tokio::io::copy_bidirectional(&mut client, &mut server));
                std::future::poll_fn(|cx| match cuts.load(SeqCst) == born {
                    true => copy.as_mut().poll(cx).map(drop),
                    false => std::task::Poll::Pending,
                })
                .await;
            });
        }
    });
    (RedisStore::connect(&url, &db.name).await.unwrap(), counter)
}

#[tokio::test]
#[ignore = "needs a server: run scripts/test"]
async fn a_half_open_connection_is_replaced_though_every_caller_gives_up_first() {
    crate::in_time(async {
        let (store, cuts) = relay(&Db::redis().await).await;
        cuts.fetch_add(1, SeqCst);
        assert!(!serves(&store).await);
        until("a new connection", async || serves(&store).await).await;
    })
    .await;
}

#[tokio::test]
#[ignore = "needs a server: run scripts/test"]
async fn a_caller_who_waits_is_answered_on_the_new_connection() {
    crate::in_time(async {
        let (store, cuts) = relay(&Db::redis().await).await;
        cuts.fetch_add(1, SeqCst);
        let answer = timeout(LONG, claim(&store, "a")).await.unwrap();
        assert_eq!(answer.unwrap(), Claim::Acquired);
    })
    .await;
}

#[tokio::test]
#[ignore = "needs a server: run scripts/test"]
async fn a_caller_may_outwait_a_frozen_server_and_a_restart_is_survived() {
    crate::in_time(async {
        let server = Server::new("redis").await;
        let store = RedisStore::connect(&server.url, "billing").await.unwrap();
        server.each_process("kill -STOP").await;
        let (answer, ()) = tokio::join!(timeout(LONG, claim(&store, "a")), async {
            sleep(ms(12_000)).await;
            server.each_process("kill -CONT").await;
        });
        assert_eq!(answer.unwrap().unwrap(), Claim::Acquired);

        server.crash().await;
        until("calls fail", async || claim(&store, "a").await.is_err()).await;
        server.start().await;
        until("calls pass", async || serves(&store).await).await;
        assert_eq!(claim(&store, "a").await.unwrap(), Claim::InFlight);
    })
    .await;
}

#[tokio::test]
#[ignore = "needs a server: run scripts/test"]
async fn a_login_that_was_refused_for_a_while_is_tried_again() {
    crate::in_time(async {
        let (mut db, mut redis) = (Db::redis().await, admin("redis").await);
        restrict(&mut db, &["redis"], "-flushall").await;
        let store = RedisStore::connect(&db.url, &db.name).await.unwrap();
        command(&mut redis, &format!("ACL SETUSER {} off", db.name)).await;
        command(&mut redis, &format!("CLIENT KILL USER {}", db.name)).await;
        assert!(claim(&store, "a").await.is_err());
        command(&mut redis, &format!("ACL SETUSER {} on", db.name)).await;
        until("a new login", async || serves(&store).await).await;
    })
    .await;
}

#[test]
#[ignore = "needs a server: run scripts/test"]
fn a_reconnection_does_not_belong_to_the_runtime_that_caused_it() {
    let runtime = || {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        builder.enable_all().build().unwrap()
    };
    let logins = async |user: &str| {
        let list = command(&mut admin("redis").await, "CLIENT LIST").await;
        let list: String = redis::from_redis_value(list).unwrap();
        let own = list.lines().filter(|line| line.contains(user));
        Vec::from_iter(own.map(|line| line.split(' ').next().unwrap().to_owned()))
    };
    // Outside `block_on` this runtime stands still, as if a handler had blocked it.
    let blocked = runtime();
    let (db, store, before) = blocked.block_on(async {
        let mut db = Db::redis().await;
        restrict(&mut db, &["redis"], "-flushall").await;
        let store = RedisStore::connect(&db.url, &db.name).await.unwrap();
        let kill = format!("CLIENT KILL USER {}", db.name);
        command(&mut admin("redis").await, &kill).await;
        assert_eq!(claim(&store, "a").await.unwrap(), Claim::Acquired);
        let before = logins(&db.name).await;
        (db, store, before)
    });
    runtime().block_on(async {
        let answer = timeout(LONG, claim(&store, "a")).await.unwrap();
        assert_eq!(answer.unwrap(), Claim::InFlight);
        assert_eq!((before.len(), logins(&db.name).await), (1, before));
    });
}

/// What a store logs while it starts.
async fn warnings(store: RedisStore) -> String {
    let file = tempfile::NamedTempFile::new().unwrap();
    let log = tracing_subscriber::fmt().with_writer(file.reopen().unwrap());
    let _guard = tracing::subscriber::set_default(log.finish());
    store.prepare().await.unwrap();
    assert_eq!(claim(&store, "a").await.unwrap(), Claim::Acquired);
    std::fs::read_to_string(file.path()).unwrap()
}

fn cluster_store(url: &str, authority: &Path, name: &str) -> RedisStore {
    let certificates = redis::TlsCertificates {
        client_tls: None,
        root_cert: Some(std::fs::read(authority).unwrap()),
    };
    let client = ClusterClient::builder([url]).certs(certificates);
    RedisStore::cluster(client.build().unwrap(), name)
}

const NODES: [&str; 6] = ["node1", "node2", "node3", "node4", "node5", "node6"];

#[tokio::test]
#[ignore = "needs a server: run scripts/test"]
async fn settings_that_lose_ids_are_named_and_so_is_a_check_that_was_refused() {
    crate::in_time(async {
        let one = |db: &Db| RedisStore::new(redis::Client::open(&*db.url).unwrap(), &db.name);
        assert_eq!(warnings(one(&Db::redis().await)).await, "");
        let mut db = Db::redis().await;
        restrict(&mut db, &["redis"], "-info -cluster").await;
        let log = warnings(one(&db)).await;
        assert!(log.contains("could not check"), "{log}");

        let mut db = Db::redis_at(&variable("TEST_REDIS_CLUSTER_URL"));
        let log = warnings(cluster_store(&db.url, &authority(), &db.name)).await;
        assert!(log.contains("runs without `appendonly yes`"), "{log}");
        assert!(!log.contains("could not check"), "{log}");
        restrict(&mut db, &NODES, "-info").await;
        let log = warnings(cluster_store(&db.url, &authority(), &(db.name + "-2"))).await;
        assert!(log.contains("could not check"), "{log}");
    })
    .await;
}

#[tokio::test]
#[ignore = "needs a server: run scripts/test"]
async fn a_cluster_is_known_under_an_acl_that_refuses_info() {
    crate::in_time(async {
        let mut db = Db::redis_at(&variable("TEST_REDIS_CLUSTER_URL"));
        restrict(&mut db, &NODES, "-info").await;
        let mut program = replica(&db, "once", 20_000);
        let process = Process::start(program.env("SSL_CERT_FILE", authority())).await;
        let sender = process.sender().speed(2000).until_acknowledged();
        let deliveries = sender.deliver_all((0..30).map(|_| new_sample()));
        timeout(LONG, deliveries).await.unwrap();
        assert_eq!(logged(&db, "handled").len(), 30);

        restrict(&mut db, &NODES, "-info -cluster").await;
        let refusal = timeout(LONG, program.stderr(std::process::Stdio::piped()).output()).await;
        let refusal = String::from_utf8(refusal.unwrap().unwrap().stderr).unwrap();
        assert!(refusal.contains("allowed CLUSTER SLOTS"), "{refusal}");
    })
    .await;
}

/// Calls `served` in 8 loops, through `fault` and until 200 calls in a row have passed after it.
async fn recovers(what: &str, fault: impl Future<Output = ()>, served: impl AsyncFn() -> bool) {
    let (passed, refused, streak) = (Cell::new(0), Cell::new(0), Cell::new(0));
    let (over, last_refusal) = (Cell::new(false), Cell::new(Instant::now()));
    let traffic = (0..8).map(async |_| {
        while !over.get() {
            if served().await {
                passed.update(|n| n + 1);
                streak.update(|n| n + 1);
            } else {
                refused.update(|n| n + 1);
                streak.set(0);
                last_refusal.set(Instant::now());
            }
            sleep(ms(20)).await;
        }
    });
    let (_, began) = tokio::join!(join_all(traffic), async {
        until("traffic", async || streak.get() >= 40).await;
        fault.await;
        let began = Instant::now();
        streak.set(0);
        until(what, async || streak.get() >= 200).await;
        over.set(true);
        began
    });
    let outage = last_refusal.get().saturating_duration_since(began);
    let (passed, refused) = (passed.get(), refused.get());
    println!("{what}: {passed} passed, {refused} refused, the last after {outage:.1?}");
}

/// The second fault finds the node in the URL still dead.
#[tokio::test]
#[ignore = "needs a server: run scripts/test"]
async fn a_receiver_outlives_the_node_in_its_url_and_then_a_frozen_one() {
    crate::in_time(async {
        let mut cluster = Server::cluster().await;
        let db = Db::redis_at(&cluster.url);
        let mut program = replica(&db, "once", 20_000);
        let process =
            Process::start(program.env("SSL_CERT_FILE", cluster.dir.join("ca.pem"))).await;
        let (sender, acknowledged) = (process.sender(), std::cell::RefCell::new(Vec::new()));
        let deliver = async || {
            let sample = new_sample();
            let attempt = sender.send(&sample).await;
            match (attempt.status(), attempt.error_code().as_deref()) {
                (Some(200), _) => acknowledged.borrow_mut().push(sample.id().to_owned()),
                (Some(500), Some("handler_failed")) => {}
                (Some(503), Some("unavailable")) => return false,
                _ => panic!("{:?}", attempt.answer),
            }
            true
        };
        recovers("a killed node", cluster.crash(), &deliver).await;
        cluster.name = "node2";
        let freeze = cluster.each_process("kill -STOP");
        recovers("a frozen node", freeze, &deliver).await;
        assert_once_each(&acknowledged.take(), &logged(&db, "handled"));
    })
    .await;
}

#[tokio::test]
#[ignore = "needs a server: run scripts/test"]
async fn a_cluster_client_outlives_its_only_seed_freezing() {
    crate::in_time(async {
        let cluster = Server::cluster().await;
        let store = cluster_store(&cluster.url, &cluster.dir.join("ca.pem"), "billing");
        let freeze = cluster.each_process("kill -STOP");
        recovers("a frozen seed", freeze, async || serves(&store).await).await;
    })
    .await;
}

#[tokio::test]
#[ignore = "needs a server: run scripts/test"]
async fn the_keys_of_format_1_mean_what_they_meant() {
    crate::in_time(async {
        let url = variable("TEST_REDIS_URL") + "/6";
        let mut redis = connection(&redis::Client::open(&*url).unwrap()).await;
        for line in include_str!("../../../../fixtures/format-1/redis.txt").lines() {
            command(&mut redis, line).await;
        }
        let store = RedisStore::connect(&url, "label").await.unwrap();
        for (provider, tenant, id, expected) in [
            ("limbo", None, "store-done", Claim::Done),
            ("labyrinthe", None, "store-done", Claim::Done),
            ("limai", None, "store-done", Claim::Done),
            ("limbo", Some("acme"), "store-done-é", Claim::Done),
            ("limbo", None, "store-claimed", Claim::InFlight),
            ("limbo", Some("acme"), "store-done", Claim::Acquired),
        ] {
            let key = EventKey::new(provider, tenant, id);
            let found = store.claim(key, Token::random(), HOUR).await.unwrap();
            assert_eq!(found, expected, "{key:?}");
        }
        let format = command(&mut redis, "GET limbo-verify:format").await;
        assert_eq!(format, redis::Value::BulkString(b"1".into()));
    })
    .await;
}
