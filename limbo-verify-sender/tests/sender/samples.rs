use std::collections::{HashMap, HashSet};
use std::time::Duration;

use axum::Router;
use axum::body::Bytes;
use axum::http::{HeaderMap, StatusCode};
use axum::routing::post;
use limbo_verify::{Labyrinthe, LimAi, Limbo, Provider, Timestamp, Verifier, limbo};
use limbo_verify_sender::{Sample, Vendor};
use serde_json::Value;
use tower::ServiceExt;

use crate::secret;

fn verdict<P: Vendor>(sample: &Sample<P>) -> &'static str {
    let signed = sample.sign(&secret());
    Verifier::<P>::new(secret())
        .verify(&signed.body(), &P::find_signature(signed.headers()))
        .map_or_else(|refusal| refusal.code(), |_| "ok")
}

#[test]
fn every_known_type_has_a_sample_that_verifies_and_decodes() {
    fn check<P: Vendor>() {
        for (sample, kind) in Sample::<P>::all().iter().zip(P::EVENT_TYPES) {
            assert!(P::sample_data(kind).is_some(), "{kind}");
            let event = sample.event().unwrap();
            assert_eq!((&*event.id, &*event.kind), (sample.id(), *kind));
            assert_eq!(verdict(sample), "ok");
        }
    }
    check::<Limbo>();
    check::<Labyrinthe>();
    check::<LimAi>();
}

#[test]
fn each_sample_has_an_id_of_its_own() {
    let ids = (0..2_000).map(|_| Sample::<LimAi>::new("DOCUMENT_REVIEWED").id().to_owned());
    assert_eq!(ids.collect::<HashSet<_>>().len(), 2_000);
}

#[test]
fn an_unknown_type_stays_text_in_the_body_and_out_of_the_headers() {
    let kind = "a\"b\r\nx-injected: 1";
    let sample = Sample::<Labyrinthe>::new(kind);
    let event = sample.event().unwrap();
    assert_eq!((&*event.kind, event.is_known()), (kind, false));
    let request = sample.sign(&secret()).request("/").unwrap();
    assert!(!request.headers().contains_key("x-webhook-event"));
}

#[test]
fn a_changed_field_reaches_the_typed_event() {
    let time: Timestamp = "2031-05-06T07:08:09Z".parse().unwrap();
    let sample = Sample::<Limbo>::new("album.status_changed")
        .set("data.album.id", 9_007_199_254_740_993_u64)
        .and_then(|sample| sample.remove("data.album.upc"))
        .and_then(|sample| sample.with_id("evt_mine"))
        .and_then(|sample| sample.with_time(time))
        .unwrap();
    let event = sample.event().unwrap();
    assert_eq!((sample.id(), event.time), ("evt_mine", time));
    let limbo::Data::AlbumStatusChanged(data) = event.data else {
        panic!("{event:?}");
    };
    assert_eq!(
        (data.album.id, data.album.upc),
        (9_007_199_254_740_993, None)
    );
}

#[test]
fn an_edit_keeps_every_other_byte() {
    let own =
        || Sample::<Limbo>::from_body(" { \"a\" : 1.50 ,\r\n\"b\":{ },\"c\":{\"d\":[1,2]} }\n");
    for (edited, expected) in [
        (
            own().set("a", "x"),
            " { \"a\" : \"x\" ,\r\n\"b\":{ },\"c\":{\"d\":[1,2]} }\n",
        ),
        (
            own().set("b.e", 1),
            " { \"a\" : 1.50 ,\r\n\"b\":{\"e\":1 },\"c\":{\"d\":[1,2]} }\n",
        ),
        (
            own().set("c.e", 1),
            " { \"a\" : 1.50 ,\r\n\"b\":{ },\"c\":{\"d\":[1,2],\"e\":1} }\n",
        ),
        (own().remove("a"), " {\r\n\"b\":{ },\"c\":{\"d\":[1,2]} }\n"),
        (own().remove("b"), " { \"a\" : 1.50,\"c\":{\"d\":[1,2]} }\n"),
        (
            own().remove("c.d"),
            " { \"a\" : 1.50 ,\r\n\"b\":{ },\"c\":{} }\n",
        ),
    ] {
        assert_eq!(edited.unwrap().body(), expected);
    }
}

#[test]
fn a_path_that_leads_nowhere_names_the_cause() {
    let sample = || Sample::<Limbo>::new("webhook.test");
    for (edited, cause) in [
        (sample().set("dta.message", 1), "no field \"dta\""),
        (sample().set("id.x", 1), "\"id\" is not an object"),
        (sample().remove("data.x"), "no field \"x\""),
        (Sample::from_body("[]").set("a", 1), "not a JSON object"),
    ] {
        let error = edited.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn an_own_body_keeps_its_bytes_but_for_labyrinthes_timestamp() {
    let body = "{ \"data\": {\"timestamp\": 5},\r\n \"timestamp\": 5 , \"id\":\"\\u0041\" }\n";
    let at = Timestamp::from_second(1_900_000_000).unwrap();
    let own = Sample::<Labyrinthe>::from_body(body);
    assert_eq!(
        own.sign_at(&secret(), at).body(),
        body.replace("5 ,", "1900000000 ,")
    );
    assert_eq!(own.verbatim().sign(&secret()).body(), body);
    assert_eq!(
        Sample::<Limbo>::from_body(body).sign(&secret()).body(),
        body
    );
    assert_eq!(
        Sample::<LimAi>::from_body(body).sign(&secret()).body(),
        body
    );
    for other in [&b""[..], b"\xff{", b"{}", b"[1]"] {
        assert_eq!(
            Sample::<Labyrinthe>::from_body(other)
                .sign(&secret())
                .body(),
            other
        );
    }
}

#[test]
fn tampered_unsigned_backdated_and_postdated_samples_get_their_refusals() {
    fn check<P: Vendor>() {
        let sample = || Sample::<P>::new(P::EVENT_TYPES[0]);
        let (old, ahead) = (P::MAX_AGE * 2, Duration::from_hours(1));
        assert_eq!(verdict(&sample().tamper()), "bad_signature");
        let request = sample().unsigned().sign(&secret()).request("/").unwrap();
        assert!(!request.headers().contains_key(P::SIGNATURE_HEADER));
        assert_eq!(
            verdict(&Sample::<P>::from_body("").tamper()),
            "bad_signature"
        );
        assert_eq!(verdict(&sample().backdate(P::MAX_AGE / 2)), "ok");
        assert_eq!(verdict(&sample().backdate(old)), "too_old");
        assert_eq!(verdict(&sample().backdate(Duration::MAX)), "too_old");
        assert_eq!(verdict(&sample().postdate(ahead)), "too_new");
        assert_eq!(verdict(&sample().postdate(Duration::MAX)), "too_new");
    }
    check::<Limbo>();
    check::<Labyrinthe>();
    check::<LimAi>();
}

#[test]
fn requests_carry_each_vendors_headers() {
    let at = Timestamp::from_second(1_900_000_000).unwrap();
    let sample = Sample::<Labyrinthe>::new("test.ping");
    let signed = sample.sign_at(&secret(), at);
    let expected = HashMap::from([
        ("content-type", "application/json"),
        ("x-signature", signed.signature()),
        ("x-webhook-id", sample.id()),
        ("x-webhook-event", "test.ping"),
        ("x-webhook-timestamp", "1900000000"),
    ]);
    assert_eq!(signed.headers().collect::<HashMap<_, _>>(), expected);

    let sample = Sample::<Limbo>::new("webhook.test");
    let request = sample.sign(&secret()).request("/").unwrap();
    assert_eq!(request.headers()["limbo-event-id"], sample.id());
    assert_eq!(request.headers()["user-agent"], "Limbo-Webhooks/1.0");
}

#[test]
fn only_limai_has_a_challenge() {
    let signed = Sample::<LimAi>::challenge("c\"1").unwrap().sign(&secret());
    let body = signed.body();
    let verified = Verifier::<LimAi>::new(secret()).verify(&body, signed.signature());
    assert_eq!(verified.unwrap().challenge(), Some("c\"1"));
    assert_eq!(
        serde_json::from_slice::<Value>(&body).unwrap()["data"]["challenge"],
        "c\"1"
    );
    assert!(Sample::<Limbo>::challenge("c1").is_none());
}

#[tokio::test]
async fn an_axum_router_takes_a_request_as_it_is() {
    let handler = async |headers: HeaderMap, body: Bytes| {
        limbo::verify(&body, &Limbo::find_signature(&headers), &secret())
            .map_or(StatusCode::BAD_REQUEST, |_| StatusCode::NO_CONTENT)
    };
    let router = Router::new().route("/hook", post(handler));
    let signed = Sample::<Limbo>::new("delivery.created").sign(&secret());
    let response = router.oneshot(signed.request("/hook").unwrap()).await;
    assert_eq!(response.unwrap().status(), 204);
    assert!(signed.request("not a uri").is_err());
}

#[test]
fn a_slip_in_a_path_names_the_likely_one() {
    let sample = || Sample::<Limbo>::new("delivery.created");
    for (path, likely) in [
        ("data.delivery.staus", "data.delivery.status"),
        ("data.delivery.sattus", "data.delivery.status"),
        ("data.delivery.Status", "data.delivery.status"),
        ("data.delivery.status ", "data.delivery.status"),
        ("data.delivery.albumId", "data.delivery.album_id"),
        ("data.delivery.error", "data.delivery.errors"),
        ("data.delivery.di", "data.delivery.id"),
        ("data.delivry.status", "data.delivery.status"),
        ("data.status", "data.delivery.status"),
        ("delivery.status", "data.delivery.status"),
    ] {
        for edited in [sample().set(path, 1), sample().remove(path)] {
            let error = edited.unwrap_err().to_string();
            assert!(
                error.ends_with(&format!("did you mean {likely:?}?")),
                "{error}"
            );
        }
    }
}

#[test]
fn set_adds_a_field_like_no_other_and_add_adds_any() {
    let sample = Sample::<Limbo>::new("delivery.created").set("data.delivery.region", 1);
    let sample = sample.unwrap().set("region", 0).unwrap().set("region2", 0);
    let sample = sample.unwrap().add("data.delivery.state", 2).unwrap();
    let body: Value = serde_json::from_slice(&sample.body()).unwrap();
    let delivery = &body["data"]["delivery"];
    assert_eq!(
        (&delivery["region"], &delivery["state"]),
        (&1.into(), &2.into())
    );
}

#[test]
fn limais_samples_have_its_documented_shapes() {
    let body = |kind| serde_json::from_slice::<Value>(&Sample::<LimAi>::new(kind).body()).unwrap();
    let (extracted, reviewed) = (body("DOCUMENT_EXTRACTED"), body("DOCUMENT_REVIEWED"));
    assert_eq!(extracted["data"].get("errorMessage"), Some(&Value::Null));
    assert!(extracted["jobId"].is_string());
    assert_eq!(reviewed.get("jobId"), Some(&Value::Null));
    assert_eq!(
        reviewed["data"]["acceptedRowsCount"],
        reviewed["data"]["totalRowsCount"]
    );
}
