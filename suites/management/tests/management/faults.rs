//! Each way that the sandbox's APIs can refuse or break gives a clear error, or the right result.

use std::fmt::Debug;

use limbo_verify::Limbo;
use limbo_verify_client::limbo::{EndpointUpdate, NewEndpoint};
use limbo_verify_client::{Api, Error, TokenSource, limai, limbo};
use limbo_verify_sender::sandbox::{Fault, Sandbox};

use crate::vendor::{LIMBO_KIND, Vendors, api, hours};

#[track_caller]
fn assert_says<T: Debug>(result: Result<T, Error>, words: &str) {
    let error = result.unwrap_err().to_string();
    assert!(error.contains(words), "{error}");
}

#[tokio::test]
async fn a_wrong_token_or_id_is_named() {
    let vendors = Vendors::start().await;
    let sandbox = &vendors.sandbox;
    for (token, words) in [
        ("wrong", "check the API token"),
        (sandbox.forbidden_token(), "role or scope"),
    ] {
        assert_says(
            limbo::Client::new(api(sandbox, token)).endpoints().await,
            words,
        );
        let limai = limai::Client::new(api(sandbox, token), Sandbox::PROJECT);
        assert_says(limai.webhooks().await, words);
    }
    assert_says(
        vendors.limbo.endpoint("../webhook-events").await,
        "answered 404: \"",
    );
    assert_says(vendors.limai.webhook("whk_none").await, "answered 404: \"");
}

#[tokio::test]
async fn limbos_conflicts_and_refusals_keep_their_code_or_pointer() {
    let vendors = Vendors::start().await;
    let ((service, id, _), limbo) = (vendors.set_up_limbo().await, &vendors.limbo);
    limbo
        .update(&id, &EndpointUpdate::new().active(false))
        .await
        .unwrap();
    let disabled = limbo.send_test(&id).await;
    assert_eq!(disabled.as_ref().unwrap_err().status(), Some(409));
    assert_says(disabled, "[webhook-endpoint-disabled]");

    let no_url = limbo
        .register(&NewEndpoint::new("nowhere", [LIMBO_KIND]))
        .await;
    assert_eq!(no_url.as_ref().unwrap_err().status(), Some(422));
    assert_says(no_url, "at /data/attributes/url");
    let new = NewEndpoint::new(&service.url, [LIMBO_KIND]);
    for _ in 0..4 {
        limbo.register(&new).await.unwrap().resource.unwrap();
    }
    assert_says(limbo.register(&new).await, "[webhook-endpoint-limit]");
}

#[tokio::test]
async fn a_fault_that_passes_is_survived_and_one_that_lasts_is_named() {
    let vendors = Vendors::start().await;
    let (service, id, _) = vendors.set_up_limbo().await;
    let since = vendors.sandbox.now().checked_sub(hours(1)).unwrap();
    assert_eq!(vendors.limbo.missed(&id, since).await.unwrap().len(), 0);
    service.set_down(true);
    vendors.emit::<Limbo>(LIMBO_KIND, 250);

    for (fault, words) in [
        (Fault::status(429).retry_after(1), "asks for a wait of 1 s"),
        (Fault::status(500), "answered 500: \""),
        (
            Fault::status(502).body("<h1>Bad Gateway</h1>"),
            "502 with no error in the vendor's form",
        ),
        (Fault::cut_off(), "no whole answer came"),
    ] {
        // The endpoint and the first page get through.
        vendors.sandbox.inject(fault.clone().after(2));
        assert_eq!(vendors.limbo.missed(&id, since).await.unwrap().len(), 250);
        vendors.sandbox.inject(fault.clone().after(2).times(2));
        assert_says(vendors.limbo.missed(&id, since).await, words);
        vendors.sandbox.inject(fault.times(2));
        assert_says(vendors.limai.webhooks().await, words);
    }
    for (body, words) in [("", "an empty body"), ("<p>Sign in", "a web page")] {
        vendors.sandbox.inject(Fault::status(200).body(body));
        assert_says(vendors.limbo.missed(&id, since).await, words);
    }
}

#[tokio::test]
async fn a_rotation_whose_answer_is_cut_off_is_made_once_and_reported_as_uncertain() {
    let vendors = Vendors::start().await;
    let (_service, id, _) = vendors.set_up_limbo().await;
    let calls = vendors.sandbox.calls();
    vendors.sandbox.inject(Fault::cut_off());
    let error = vendors.limbo.rotate_secret(&id).await.unwrap_err();
    assert!(error.may_have_taken_effect(), "{error}");
    assert_eq!(vendors.sandbox.calls(), calls + 1);
}

#[tokio::test]
async fn a_client_that_logs_in_outlives_its_tokens() {
    let vendors = Vendors::start().await;
    let ((_service, id, _), sandbox) = (vendors.set_up_limbo().await, &vendors.sandbox);
    let login = TokenSource::limbo_login(Sandbox::EMAIL, sandbox.token()).unwrap();
    let client = limbo::Client::new(Api::new(&sandbox.base_url(), login).unwrap());
    client.endpoint(&id).await.unwrap();
    let calls = sandbox.calls();
    sandbox.advance(hours(1)).await;
    assert!(client.rotate_secret(&id).await.unwrap().resource.is_ok());
    assert_eq!(sandbox.calls(), calls + 2, "one 401, and one rotation");
}
