//! Rotation and tenants.

use futures_util::future::join_all;
use limbo_verify::receiver::{Tenant, TenantFrom};
use limbo_verify::{Keys, Timestamp};

use crate::raw::{Raw, refusal};
use crate::*;

on_both!(["/once", "/layer"]:
    keys_replaced_100_times_under_load_refuse_nothing,
    a_tenant_is_found_by_path_host_or_header_and_only_its_keys_are_tried,
    ten_thousand_tenants_each_handle_the_same_id_once,
);

fn numbered(number: usize) -> Secret {
    Secret::new(format!("whsec_{number}")).unwrap()
}

async fn keys_replaced_100_times_under_load_refuse_nothing(target: Target) {
    let rig = target.plain::<Limbo>().await;
    let keys = |newest: usize| Keys::new((newest - 2..=newest).rev().map(numbered)).unwrap();
    rig.receiver.replace_keys(keys(2)).unwrap();
    // Each round rotates in the midst of deliveries signed with the two keys that stay valid.
    for newest in 2..102 {
        let senders = [newest, newest - 1].map(|key| rig.sender.clone().secret(numbered(key)));
        let load = join_all((0..16).map(async |n| verdict(&senders[n % 2].send(&sample()).await)));
        let before = rig.runs();
        let rotate = async {
            while rig.runs() < before + 4 {
                tokio::task::yield_now().await;
            }
            rig.receiver.replace_keys(keys(newest + 1)).unwrap();
        };
        let round = tokio::time::timeout(Duration::from_secs(60), async {
            tokio::join!(load, rotate)
        });
        assert_eq!(round.await.unwrap().0, ["200"; 16]);
    }
    assert_eq!(rig.runs(), 1600);
    let dropped = rig.sender.secret(numbered(99)).send(&sample()).await;
    assert_eq!(verdict(&dropped), "400 bad_signature");
}

/// Each tenant's secret is its name, and its events carry that name for the handler to compare.
async fn with_tenants(target: Target, from: TenantFrom) -> Rig<Limbo> {
    let find = async |name: String| match name.as_str() {
        "down" => Err("the database is down"),
        "stranger" => Ok(None),
        _ => Ok(Secret::new(&name).ok().map(|key| Tenant::new(&name, key))),
    };
    let handler = async |event: Event<Limbo>, _| match event.data {
        limbo_verify::limbo::Data::WebhookTest(test)
            if Some(&test.message) == event.tenant.as_ref() =>
        {
            Ok(())
        }
        _ => Err("another tenant's event".into()),
    };
    target
        .with(Receiver::with_tenants(from, find), handler)
        .await
}

fn event_of(tenant: &str) -> Sample<Limbo> {
    sample()
        .with_id("same")
        .unwrap()
        .set("data.message", tenant)
        .unwrap()
}

async fn a_tenant_is_found_by_path_host_or_header_and_only_its_keys_are_tried(target: Target) {
    for from in [
        TenantFrom::Path("tenant"),
        TenantFrom::Host,
        TenantFrom::Header("X-Tenant"),
    ] {
        let rig = with_tenants(target, from).await;
        let post = async |to: &str, by: &str| {
            let (path, header) = match from {
                TenantFrom::Path(_) => (to, String::new()),
                TenantFrom::Host => ("x", format!("host: {}:80\r\n", to.to_uppercase())),
                _ => ("x", format!("x-tenant: {to}\r\n")),
            };
            let signed = event_of(by).sign_at(&Secret::new(by).unwrap(), Timestamp::now());
            let headers = format!("{header}limbo-signature: {}\r\n", signed.signature());
            let route = format!("/t/{path}{}", target.route);
            Raw::post(rig.server.address, &route, &headers, &signed.body()).await
        };
        assert_eq!(post("a", "b").await, refusal(400, "bad_signature"));
        assert_eq!(
            post("stranger", "stranger").await,
            refusal(400, "bad_signature")
        );
        assert_eq!(post("down", "down").await, refusal(503, "unavailable"));
        assert_eq!(
            [
                post("a", "a").await,
                post("b", "b").await,
                post("a", "a").await
            ],
            ["200"; 3]
        );
        assert_eq!(rig.runs(), 2);

        if let TenantFrom::Path(_) = from {
            assert_eq!(post("%C3%B1%2F%2525%2B", "ñ/%25+").await, "200");
            assert_eq!(post("%FF", "a").await, refusal(400, "bad_signature"));
            assert_eq!(rig.send(&sample()).await, "500 misconfigured");
            assert!(log().contains("the path parameter {tenant}"));
        }
    }
}

async fn ten_thousand_tenants_each_handle_the_same_id_once(target: Target) {
    use tokio::io::AsyncWriteExt;

    let rig = with_tenants(target, TenantFrom::Path("tenant")).await;
    let mut raw = Raw::open(rig.server.address, "/t/0/once", "content-length: 0\r\n").await;
    assert_eq!(
        raw::answer(&mut raw.reader).await,
        refusal(400, "missing_signature")
    );
    let template = String::from_utf8(event_of("NAME").body().into()).unwrap();
    for tenant in 0..10_000 {
        let body = template.replace("NAME", &tenant.to_string());
        let secret = Secret::new(tenant.to_string()).unwrap();
        let signature =
            limbo_verify::sign::<Limbo>(body.as_bytes(), &secret, Timestamp::now().as_second());
        let requests = [tenant + 1, tenant, tenant].map(|to| {
            let head = format!(
                "host: h\r\nlimbo-signature: {signature}\r\ncontent-length: {}",
                body.len()
            );
            format!(
                "POST /t/{to}{} HTTP/1.1\r\n{head}\r\n\r\n{body}",
                target.route
            )
        });
        for (request, expected) in
            requests
                .iter()
                .zip([&refusal(400, "bad_signature"), "200", "200"])
        {
            raw.writer.write_all(request.as_bytes()).await.unwrap();
            assert_eq!(raw::answer(&mut raw.reader).await, expected);
        }
        assert_eq!(rig.runs(), tenant + 1);
    }
}
