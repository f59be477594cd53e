//! One suite and one model, for every store.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;
use limbo_verify::MemoryStore;
use limbo_verify::receiver::{Claim, EventKey, Store, StoreError, Token, async_trait};
use limbo_verify_store::conformance::{check, check_model, check_receivers};
use limbo_verify_store::{AnyStore, RedisStore};
use redis::cluster::ClusterClient;

use crate::db::{Db, authority, jump_keys, variable};

on!(all: conforms, conforms_through_receivers, follows_the_model);

async fn conforms(db: Db) {
    check(&db.store().await, &db.store().await).await;
}

async fn conforms_through_receivers(db: Db) {
    check_receivers(&db.store().await, &db.store().await).await;
}

async fn follows_the_model(db: Db) {
    let store = db.store().await;
    for seed in 0..3 {
        check_model(&store, seed, async |by| db.jump(by).await).await;
    }
}

#[tokio::test]
async fn memory_conforms() {
    crate::in_time(async {
        let store = MemoryStore::new();
        check(&store, &store.clone()).await;
    })
    .await;
}

/// Receivers reach this store without the `Store` trait.
#[tokio::test]
async fn memory_conforms_through_receivers() {
    crate::in_time(async {
        let store = MemoryStore::new();
        check_receivers(&store, &store).await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn memory_follows_the_model() {
    for seed in 0..100 {
        check_model(&MemoryStore::new(), seed, tokio::time::advance).await;
    }
}

#[tokio::test]
#[ignore = "needs a server: run scripts/test"]
async fn postgres_conforms_over_tls_and_refuses_an_unknown_authority() {
    crate::in_time(async {
        let db = Db::postgres().await;
        let url = db.url.replace("sslmode=disable", "sslmode=verify-full");
        let refusal = AnyStore::connect(&url, &db.name).await.unwrap_err();
        assert!(refusal.to_string().contains("UnknownIssuer"), "{refusal}");

        let url = format!("{url}&sslrootcert={}", authority().display());
        let over_tls = AnyStore::connect(&url, &db.name).await.unwrap();
        check(&over_tls, &db.store().await).await;
    })
    .await;
}

#[tokio::test]
#[ignore = "needs a server: run scripts/test"]
async fn postgres_conforms_where_every_transaction_is_serializable() {
    crate::in_time(async {
        let mut db = Db::postgres().await;
        db.url += "&options[default_transaction_isolation]=serializable";
        conforms(db).await;
    })
    .await;
}

fn certificates() -> redis::TlsCertificates {
    redis::TlsCertificates {
        client_tls: None,
        root_cert: Some(std::fs::read(authority()).unwrap()),
    }
}

#[tokio::test]
#[ignore = "needs a server: run scripts/test"]
async fn redis_conforms_over_tls_and_refuses_an_unknown_authority() {
    crate::in_time(async {
        let (db, url) = (Db::redis().await, variable("TEST_REDIS_TLS_URL"));
        let refusal = AnyStore::connect(&url, &db.name).await.unwrap_err();
        assert!(refusal.to_string().contains("UnknownIssuer"), "{refusal}");

        let client = redis::Client::build_with_tls(url, certificates()).unwrap();
        check(&RedisStore::new(client, &db.name), &db.store().await).await;
    })
    .await;
}

#[tokio::test]
#[ignore = "needs a server: run scripts/test"]
async fn a_redis_cluster_conforms_and_follows_the_model() {
    crate::in_time(async {
        let (url, name) = (variable("TEST_REDIS_CLUSTER_URL"), "cluster");
        let cluster = ClusterClient::builder([url]).certs(certificates());
        let cluster = cluster.build().unwrap();
        let store = RedisStore::cluster(cluster.clone(), name);
        check(&store, &RedisStore::cluster(cluster.clone(), name)).await;

        check_receivers(&store, &RedisStore::cluster(cluster.clone(), name)).await;

        let name = "cluster-model";
        let connection = cluster.get_async_connection().await.unwrap();
        let jump = async |by| jump_keys(connection.clone(), name, by).await;
        check_model(&RedisStore::cluster(cluster, name), 0, jump).await;
    })
    .await;
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Flaw {
    CutsIdsAtNul,
    IgnoresTenants,
    AnyoneReleases,
    RenewsNothing,
    PretendsToRenew,
}

#[derive(Clone)]
struct Flawed(MemoryStore, Flaw);

impl Flawed {
    fn key<'a>(&self, mut key: EventKey<'a>) -> EventKey<'a> {
        match self.1 {
            Flaw::CutsIdsAtNul => key.id = key.id.split('\0').next().unwrap(),
            Flaw::IgnoresTenants => key.tenant = None,
            _ => {}
        }
        key
    }
}

#[async_trait]
impl Store for Flawed {
    async fn claim(&self, k: EventKey<'_>, t: Token, d: Duration) -> Result<Claim, StoreError> {
        self.0.claim(self.key(k), t, d).await
    }

    async fn renew(&self, k: EventKey<'_>, t: Token, d: Duration) -> Result<bool, StoreError> {
        if self.1 == Flaw::PretendsToRenew {
            return Ok(true);
        }
        let d = if self.1 == Flaw::RenewsNothing {
            d.min(Duration::from_millis(50))
        } else {
            d
        };
        self.0.renew(self.key(k), t, d).await
    }

    async fn complete(&self, k: EventKey<'_>, d: Duration) -> Result<(), StoreError> {
        self.0.complete(self.key(k), d).await
    }

    async fn release(&self, k: EventKey<'_>, t: Token) -> Result<(), StoreError> {
        if self.1 == Flaw::AnyoneReleases {
            return self.0.complete(k, Duration::ZERO).await;
        }
        self.0.release(self.key(k), t).await
    }
}

#[tokio::test(start_paused = true)]
async fn the_suite_and_the_model_catch_planted_flaws() {
    use Flaw::*;
    for flaw in [CutsIdsAtNul, IgnoresTenants, AnyoneReleases, RenewsNothing] {
        let store = Flawed(MemoryStore::new(), flaw);
        let suite = AssertUnwindSafe(check(&store, &store)).catch_unwind();
        assert!(suite.await.is_err(), "the suite missed {flaw:?}");
    }
    for flaw in [AnyoneReleases, RenewsNothing] {
        let store = Flawed(MemoryStore::new(), flaw);
        let model = AssertUnwindSafe(check_model(&store, 0, tokio::time::advance));
        assert!(
            model.catch_unwind().await.is_err(),
            "the model missed {flaw:?}"
        );
    }
}

#[tokio::test]
async fn receivers_catch_planted_flaws() {
    crate::in_time(async {
        let caught = async |flaw, rule| {
            let store = Flawed(MemoryStore::new(), flaw);
            let suite = AssertUnwindSafe(check_receivers(&store, &store)).catch_unwind();
            let panic = suite.await.expect_err(rule);
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text.or(panic.downcast_ref().copied()).unwrap();
            assert!(text.contains(rule), "{text}");
        };
        tokio::join!(
            caught(Flaw::IgnoresTenants, "for tenant two"),
            caught(Flaw::PretendsToRenew, "lost its claim"),
        );
    })
    .await;
}
