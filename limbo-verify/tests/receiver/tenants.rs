use limbo_verify::receiver::{Tenant, TenantFrom};
use limbo_verify::sign;

use crate::request::{Request, chunks};
use crate::*;

async fn start(from: TenantFrom) -> Receiver<Limbo> {
    let find = async |name: String| match name.as_str() {
        "unknown" => Ok(None),
        "down" => Err("no route to the database"),
        "silent" => std::future::pending().await,
        "panics" => panic!("on purpose"),
        "Alias" => Ok(Some(Tenant::new("alias", secret()))),
        _ if name.starts_with('#') => Ok(Some(Tenant::new(&name, Secret::new(&name).unwrap()))),
        _ => Ok(Some(Tenant::new(name, secret()))),
    };
    let receiver = Receiver::with_tenants(from, find).clock(clock());
    assert!(format!("{receiver:?}").contains(&format!("{from:?}")));
    receiver.start(MemoryStore::new()).await.unwrap()
}

async fn send(receiver: &Receiver<Limbo>, tenant: &str, header: &str) -> Outcome {
    receiver
        .receive_for(tenant, body("a"), header, succeed)
        .await
}

#[tokio::test]
async fn ten_thousand_tenants_each_handle_the_same_id_once_and_accept_no_other_key() {
    let receiver = start(TenantFrom::Host).await;
    for number in 0..10_000 {
        let (name, neighbour) = (format!("#{number}"), format!("#{}", (number + 1) % 10_000));
        let header = sign::<Limbo>(body("a").as_bytes(), &Secret::new(&name).unwrap(), NOW);
        assert_eq!(
            send(&receiver, &neighbour, &header).await.code(),
            "bad_signature"
        );
        let is_ours = async |event: Event<_>| {
            (event.tenant.as_ref() == Some(&name))
                .then_some(())
                .ok_or("no")
        };
        assert_eq!(
            receiver
                .receive_for(&name, body("a"), &header, is_ours)
                .await,
            Outcome::Handled
        );
        assert_eq!(send(&receiver, &name, &header).await, Outcome::Duplicate);
    }
}

#[tokio::test]
async fn an_unknown_tenant_is_refused_exactly_like_a_bad_mac() {
    let receiver = start(TenantFrom::Host).await;
    for header in [&signature(&body("a")), "t=1", ""] {
        let wrong_key = send(&receiver, "#other", header).await;
        assert!(!wrong_key.is_acknowledged());
        for name in ["unknown", "", "a\0b", &"x".repeat(256)] {
            assert_eq!(send(&receiver, name, header).await, wrong_key, "{name}");
        }
    }
    log::take();
    let _ = send(&receiver, "unknown", &signature("")).await;
    assert!(log::take().contains("no such tenant"));
    assert_eq!(
        send(&receiver, &"x".repeat(255), &signature(&body("a"))).await,
        Outcome::Handled
    );
}

#[tokio::test(start_paused = true)]
async fn a_failed_look_up_is_503() {
    let receiver = start(TenantFrom::Host).await;
    for name in ["down", "silent", "panics"] {
        assert_eq!(
            send(&receiver, name, &signature(&body("a"))).await.code(),
            "unavailable"
        );
    }
}

#[tokio::test]
async fn ids_are_scoped_by_what_the_look_up_says_so_an_alias_replays_nothing() {
    let (receiver, header) = (start(TenantFrom::Host).await, signature(&body("a")));
    assert_eq!(send(&receiver, "alias", &header).await, Outcome::Handled);
    assert_eq!(send(&receiver, "Alias", &header).await, Outcome::Duplicate);
}

#[tokio::test]
async fn the_name_comes_from_the_path_the_host_or_a_header() {
    let signed = || Request::signed(&body("a"));
    let (path, header) = (TenantFrom::Path("tenant"), TenantFrom::Header("X-Tenant"));
    for (from, request, expected) in [
        (
            path,
            Request {
                tenant_in_path: Some("Acme"),
                ..signed()
            },
            "Acme",
        ),
        (path, signed(), "misconfigured"),
        (header, signed().with("x-tenant", " Acme "), "Acme"),
        (header, signed(), "bad_signature"),
        (
            TenantFrom::Host,
            signed().with("host", "Acme.Example.:8443"),
            "acme.example",
        ),
        (TenantFrom::Host, signed().with("host", "[::1]"), "[::1]"),
        (
            TenantFrom::Host,
            Request {
                authority: Some("h2.example"),
                ..signed()
            },
            "h2.example",
        ),
    ] {
        let found = match start(from)
            .await
            .accept(request, chunks(body("a"), 999))
            .await
        {
            Ok(delivery) => delivery.raw().tenant.clone().unwrap(),
            Err(outcome) => outcome.code().to_owned(),
        };
        assert_eq!(found, expected);
    }
}

#[tokio::test]
async fn mixing_up_receivers_with_and_without_tenants_fails_closed() {
    let with_tenants = start(TenantFrom::Host).await;
    assert_eq!(deliver(&with_tenants, "a").await, "misconfigured");
    let mut event = Event::<Limbo>::from_trusted(body("a")).unwrap();
    assert_eq!(
        with_tenants.once(event.clone(), succeed).await.code(),
        "misconfigured"
    );
    event.tenant = Some("acme".into());
    assert_eq!(
        receiver().await.once(event.clone(), succeed).await.code(),
        "misconfigured"
    );
    assert_eq!(with_tenants.once(event, succeed).await, Outcome::Handled);
    assert!(with_tenants.replace_keys(secret()).is_err());
    assert_eq!(
        send(&receiver().await, "acme", &signature(&body("a")))
            .await
            .code(),
        "misconfigured"
    );
}

#[tokio::test]
async fn behind_a_layer_every_copy_of_the_event_has_its_tenant_and_the_first_is_not_decoded_again()
{
    let request = Request::signed(&body("a")).with("host", "acme");
    let delivery = start(TenantFrom::Host)
        .await
        .accept(request, chunks(body("a"), 999))
        .await;
    let service = async |claimed: limbo_verify::receiver::Claimed<Limbo>| {
        let take = || assert_eq!(claimed.event().unwrap().tenant.as_deref(), Some("acme"));
        [(); 2].map(|()| allocation_counter::measure(take).count_total)
    };
    let [first, second] = delivery
        .unwrap()
        .around(service, |_| Some(200))
        .await
        .unwrap();
    assert!(first < second);
}
