//! Tokens that expire, and the sources of new ones.

use std::error::Error as _;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use futures_util::future::join_all;
use limbo_verify_client::{Api, ApiToken, Error, TokenSource, limai, limbo};
use serde_json::json;

use crate::mock::{Mock, endpoint, reply};

const PASSWORD: &str = " \"horse\" é ";

fn api(mock: &Mock, tokens: TokenSource) -> Api {
    let api = Api::new(&format!("{}/api/v1", mock.origin), tokens);
    api.unwrap().retries(1)
}

fn logging_in(mock: &Mock) -> limbo::Client {
    let login = TokenSource::limbo_login(" a@shop.example\n", &format!("{PASSWORD}\r\n"));
    limbo::Client::new(api(mock, login.unwrap()))
}

/// A Limbo that gives out `t1`, `t2` and so on, and takes only `good`.
async fn limbo_taking(good: &'static str) -> Mock {
    let mut issued = 0;
    Mock::new(move |asked| {
        if asked.route == "POST /oauth/token" {
            issued += 1;
            return reply(
                200,
                json!({ "access_token": format!("t{issued}"), "expires_in": 3000 }),
            );
        }
        match asked.headers["authorization"] == format!("Bearer {good}") {
            true => reply(200, json!({ "data": endpoint() })),
            false => reply(401, ""),
        }
    })
    .await
}

fn logins(mock: &Mock) -> usize {
    let asked = mock.asked().into_iter();
    asked
        .filter(|asked| asked.route.ends_with("/token"))
        .count()
}

#[tokio::test]
async fn a_log_in_is_made_at_the_origin_and_its_token_is_kept() {
    let mock = limbo_taking("t1").await;
    let client = logging_in(&mock);
    client.endpoint("31").await.unwrap();
    client.clone().endpoint("31").await.unwrap();
    let asked = mock.asked();
    assert_eq!(
        asked[0].json(),
        json!({ "grant_type": "password", "email": "a@shop.example", "password": PASSWORD })
    );
    assert_eq!(asked[0].headers["content-type"], "application/json");
    assert_eq!((asked.len(), logins(&mock)), (3, 1));
    assert!(!format!("{client:?}").contains("horse"));
}

#[tokio::test]
async fn reads_and_writes_that_get_401_together_share_one_new_token() {
    let mock = limbo_taking("t2").await;
    let (client, update) = (logging_in(&mock), limbo::EndpointUpdate::new().active(true));
    let (reads, write) = tokio::join!(
        join_all((0..8).map(|_| client.endpoint("31"))),
        client.update("31", &update)
    );
    assert!(reads.iter().all(Result::is_ok) && write.is_ok());
    assert_eq!(logins(&mock), 2);
}

#[tokio::test]
async fn a_second_401_is_the_answer_and_a_fixed_token_is_sent_once() {
    let mock = limbo_taking("none").await;
    let error = logging_in(&mock).endpoint("31").await.unwrap_err();
    assert_eq!((error.status(), logins(&mock)), (Some(401), 2));
    assert_eq!(mock.asked().len(), 4);

    let error = mock.limbo().endpoint("31").await.unwrap_err();
    assert!(error.to_string().contains("may have expired"), "{error}");
    assert_eq!(mock.asked().len(), 5);
}

#[tokio::test]
async fn a_wrong_password_is_tried_once_and_never_shown() {
    let quoted = json!({ "error": "invalid_grant", "error_description": format!("no {PASSWORD}") });
    let mock = Mock::always(401, quoted).await;
    let error = logging_in(&mock).endpoints().await.unwrap_err();
    let text = format!("{error} {error:?}");
    assert!(
        text.contains("check the email address") && !text.contains("horse"),
        "{text}"
    );
    assert_eq!(mock.asked().len(), 1);
}

#[tokio::test]
async fn a_log_in_that_is_down_is_retried_for_a_read_and_leaves_a_write_unmade() {
    let mock = Mock::always(503, "").await;
    let client = logging_in(&mock);
    client.endpoints().await.unwrap_err();
    assert_eq!(logins(&mock), 2);
    let error = client.rotate_secret("31").await.unwrap_err();
    assert!(matches!(error, Error::NoToken(_)) && !error.may_have_taken_effect());
    assert_eq!((logins(&mock), mock.asked().len()), (3, 3));
}

#[tokio::test]
async fn a_function_gives_limai_its_next_token() {
    let mock = Mock::new(
        |asked| match asked.headers["authorization"] == "Bearer t1" {
            true => reply(200, r#"{"success":true}"#),
            false => reply(401, ""),
        },
    )
    .await;
    let calls = Arc::new(AtomicUsize::new(0));
    let next =
        move || std::future::ready(ApiToken::new(format!("t{}", calls.fetch_add(1, SeqCst))));
    let client = limai::Client::new(api(&mock, TokenSource::from_fn(next)), "p");
    client.verify("w").await.unwrap();
    assert_eq!(mock.asked().len(), 2);
}

#[tokio::test]
async fn a_function_that_fails_or_hangs_is_the_errors_source() {
    let mock = limbo_taking("none").await;
    let fails = TokenSource::from_fn(|| async { Err(io::Error::other("sealed")) });
    let error = limbo::Client::new(api(&mock, fails)).endpoints().await;
    assert!(error.unwrap_err().source().unwrap().is::<io::Error>());

    let hangs = TokenSource::from_fn(std::future::pending::<io::Result<ApiToken>>);
    let api = api(&mock, hangs).timeout(Duration::from_millis(20));
    let error = limbo::Client::new(api).endpoints().await.unwrap_err();
    assert!(error.source().unwrap().is::<tokio::time::error::Elapsed>());
    assert!(mock.asked().is_empty());
}
