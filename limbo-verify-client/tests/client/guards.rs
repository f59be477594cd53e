//! Where the token may go. Every URL that is not loopback is refused before any connection.

use axum::response::IntoResponse;
use futures_util::TryStreamExt;
use limbo_verify_client::limbo::EventFilter;
use limbo_verify_client::{Api, ApiToken, Error, ReceiverUrl, limbo};
use serde_json::json;

use crate::mock::{Mock, TOKEN, history_page, reply, sent_event};

fn api(base_url: &str) -> Result<Api, Error> {
    Api::new(base_url, ApiToken::new(TOKEN).unwrap())
}

#[test]
fn a_base_url_is_https_or_loopback_with_nothing_extra() {
    for (base_url, words) in [
        ("http://limbo.example/api/v1", "must use https"),
        ("http://127.0.0.1.limbo.example/api/v1", "must use https"),
        ("http://localhost@limbo.example/api/v1", "must use https"),
        (
            "https://me:hunter2@limbo.example/api/v1",
            "no user name or password",
        ),
        ("https://limbo.example/api/v1?key=hunter2", "no query"),
        ("limbo.example/api/v1", "must start with https://"),
        ("localhost:8700/api/v1", "must start with https://"),
    ] {
        let error = api(base_url).unwrap_err().to_string();
        assert!(
            error.contains(words) && !error.contains("hunter2"),
            "{error}"
        );
    }
    for base_url in [
        "http://localhost:1/api/v1",
        "http://[::1]:1/",
        " HTTP://127.0.0.1:1\n",
    ] {
        api(base_url).unwrap();
    }
}

#[test]
fn a_token_is_trimmed_and_a_slip_is_named_without_showing_it() {
    assert!(ApiToken::new("\u{feff}12|abc\r\n").is_ok());
    for (token, words) in [
        (" ", "is empty"),
        ("\"abc\"", "quotes"),
        ("Bearer abc", "one word"),
        ("abc\nx", "one word"),
    ] {
        let error = ApiToken::new(token).unwrap_err().to_string();
        assert!(error.contains(words) && !error.contains("abc"), "{error}");
    }
}

#[test]
fn a_receivers_url_prints_without_its_credentials() {
    let url = ReceiverUrl::new("http://me:hunter2@127.0.0.1:1/in?key=hunter2").unwrap();
    assert_eq!(format!("{url:?}"), "ReceiverUrl(http://127.0.0.1:1/in)");
}

#[tokio::test]
async fn an_id_stays_one_path_segment_or_is_refused() {
    let mock = Mock::always(204, "").await;
    let client = limbo::Client::new(api(&format!("{}/api/v1/", mock.origin)).unwrap());
    for (id, sent) in [
        ("../a?b#c", "..%2Fa%3Fb%23c"),
        ("%2e%2e", "%252e%252e"),
        ("a\\b é", "a%5Cb%20%C3%A9"),
    ] {
        client.delete(id).await.unwrap();
        assert_eq!(
            mock.last().route,
            format!("DELETE /api/v1/webhook-endpoints/{sent}")
        );
    }
    for id in ["", ".", "..", ".\t.", "3\n1"] {
        assert!(
            matches!(client.delete(id).await, Err(Error::Invalid { .. })),
            "{id:?}"
        );
    }
    assert_eq!(mock.asked().len(), 3);
}

#[tokio::test]
async fn neither_a_redirect_nor_a_link_is_followed() {
    let other = Mock::always(200, "{}").await;
    let elsewhere = other.origin.clone();
    let events: Vec<_> = (0..3).rev().map(sent_event).collect();
    let mock = Mock::new(move |asked| {
        if asked.query.is_empty() {
            return ([("location", elsewhere.clone())], reply(307, "")).into_response();
        }
        let mut page = history_page(asked, &events, 1);
        page["links"] = json!({ "first": elsewhere, "next": elsewhere, "last": elsewhere });
        reply(200, page)
    });
    let client = mock.await.limbo();
    let error = client.endpoints().await.unwrap_err();
    assert!(
        error.to_string().contains("redirects are not followed"),
        "{error}"
    );
    assert_eq!(
        client.rotate_secret("31").await.unwrap_err().status(),
        Some(307)
    );
    let listed: Vec<_> = client
        .events(EventFilter::new())
        .try_collect()
        .await
        .unwrap();
    assert_eq!(listed.len(), 3);
    assert!(other.asked().is_empty());
}
