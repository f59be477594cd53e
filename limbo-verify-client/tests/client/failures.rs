//! Answers that are not the documented success.

use std::time::{Duration, Instant, SystemTime};

use axum::body::Body;
use axum::response::IntoResponse;
use futures_util::stream;
use limbo_verify_client::limai::Settings;
use limbo_verify_client::{Error, limbo};
use serde_json::json;

use crate::mock::{Mock, TOKEN, cut_off, reply, webhook};

#[tokio::test]
async fn each_status_is_a_clear_error_and_only_passing_ones_are_read_again() {
    for (status, attempts, advice) in [
        (400, 1, ""),
        (401, 1, "check the API token"),
        (403, 1, "role or scope"),
        (404, 1, "check the ids"),
        (409, 1, ""),
        (422, 1, ""),
        (429, 2, ""),
        (500, 2, ""),
        (503, 2, ""),
    ] {
        let limbo = Mock::always(status, json!({ "errors": [{ "detail": "Not so." }] })).await;
        let limai = Mock::always(status, json!({ "error": "Not so." })).await;
        let errors = [
            limbo.limbo().endpoints().await.unwrap_err(),
            limai.limai().webhooks().await.unwrap_err(),
        ];
        for error in errors {
            let words = error.to_string();
            assert_eq!(error.status(), Some(status));
            assert!(words.starts_with(&format!(r#"the API answered {status}: "Not so.""#)));
            assert!(words.contains(advice), "{words}");
        }
        assert_eq!([limbo.asked().len(), limai.asked().len()], [attempts; 2]);
    }
}

#[tokio::test]
async fn a_web_page_an_empty_body_and_broken_json_are_each_named() {
    for (status, body, words) in [
        (
            502,
            "<html>Bad Gateway</html>",
            "502 with no error in the vendor's form",
        ),
        (200, "\n<!DOCTYPE html><p>Sign in", "found a web page"),
        (200, "", "found an empty body"),
        (200, r#"{"webhooks":[{"id":"w""#, "EOF while parsing"),
        (
            200,
            r#"{"webhooks":[{"id":"w","isActive":"x"}]}"#,
            "`webhooks[0].isActive`: expected a boolean",
        ),
    ] {
        let mock = Mock::always(status, body).await;
        let error = mock.limai().webhooks().await.unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}

#[tokio::test]
async fn a_read_that_is_cut_off_is_read_again() {
    let mut answers = [cut_off(r#"{"id":"whk"#), reply(200, webhook())].into_iter();
    let mock = Mock::new(move |_| answers.next().unwrap()).await;
    assert_eq!(mock.limai().webhook("w").await.unwrap().id, "whk_ledger");

    let mock = Mock::new(|_| cut_off("{")).await;
    let error = mock.limai().webhook("w").await.unwrap_err();
    assert!(
        error.to_string().starts_with("no whole answer came"),
        "{error}"
    );
}

#[tokio::test]
async fn a_read_waits_as_long_as_retry_after_asks_in_either_form() {
    let date = || httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(3));
    for wait in [|| "2".to_owned(), date] {
        let start = Instant::now();
        let limited = ([("retry-after", wait())], reply(429, "")).into_response();
        let mut answers = [limited, reply(200, webhook())].into_iter();
        let mock = Mock::new(move |_| answers.next().unwrap()).await;
        mock.limai().webhook("w").await.unwrap();
        assert!(start.elapsed() >= Duration::from_secs(2));
    }
}

#[tokio::test]
async fn a_very_long_retry_after_is_left_to_the_caller() {
    let limited = |_: &_| ([("retry-after", u64::MAX.to_string())], reply(429, "")).into_response();
    let mock = Mock::new(limited).await;
    let Err(Error::Api(error)) = mock.limai().webhooks().await else {
        panic!("expected a refusal");
    };
    assert_eq!(error.retry_after, Some(Duration::from_secs(u64::MAX)));
    assert_eq!(mock.asked().len(), 1);
}

#[tokio::test]
async fn create_and_rotate_are_never_repeated_and_say_if_they_may_have_happened() {
    for (status, uncertain) in [(429, false), (503, true)] {
        let mock = Mock::always(status, "").await;
        let new = limbo::NewEndpoint::new("https://a.example", ["webhook.test"]);
        let errors = [
            mock.limbo().register(&new).await.unwrap_err(),
            mock.limbo().rotate_secret("31").await.unwrap_err(),
            mock.limai().create(&Settings::new()).await.unwrap_err(),
            mock.limai().rotate_secret("w").await.unwrap_err(),
        ];
        assert_eq!(mock.asked().len(), 4);
        assert!(
            errors
                .iter()
                .all(|e| e.may_have_taken_effect() == uncertain)
        );
    }
}

#[tokio::test]
async fn a_secret_survives_whatever_else_is_wrong_with_its_answer() {
    for answer in [
        reply(200, r#"{"id":[],"isActive":"yes","secretKey":"5ec2e7"}"#),
        reply(
            200,
            r#"{"id":"w","createdAt":"5ec2e7","secretKey" : "5ec2e7"}"#,
        ),
        reply(
            200,
            r#"{"url":"\ud800 \"secretKey\":\"no","x":"secretKey","secret\u004bey":"5ec2e7"}"#,
        ),
        reply(200, r#"<b>Notice</b> {"secretKey":"5ec2e7"}"#),
        cut_off(r#"{"secretKey":"5ec2e7","id":"wh"#),
    ] {
        let mut answer = Some(answer);
        let mock = Mock::new(move |_| answer.take().unwrap()).await;
        let issued = mock.limai().rotate_secret("w").await.unwrap();
        assert_eq!(issued.secret.expose(), "5ec2e7");
        assert!(issued.resource.is_err());
        assert!(!format!("{issued:?}").contains("5ec2e7"), "{issued:?}");
    }
}

#[tokio::test]
async fn half_a_secret_or_none_is_an_error_that_may_have_taken_effect() {
    for answer in [cut_off(r#"{"secretKey":"5ec2"#), reply(200, webhook())] {
        let mut answer = Some(answer);
        let mock = Mock::new(move |_| answer.take().unwrap()).await;
        let error = mock.limai().rotate_secret("w").await.unwrap_err();
        assert!(error.may_have_taken_effect(), "{error}");
    }
}

#[tokio::test]
async fn an_endless_body_is_refused_and_a_silent_one_times_out() {
    let chunk = || Ok::<_, Error>(vec![b' '; 1 << 20]);
    let endless = move |_: &_| Body::from_stream(stream::repeat_with(chunk)).into_response();
    let error = Mock::new(endless)
        .await
        .limai()
        .webhooks()
        .await
        .unwrap_err();
    assert!(error.to_string().contains("over the limit"), "{error}");

    let silent =
        |_: &_| Body::from_stream(stream::pending::<Result<String, Error>>()).into_response();
    let api = Mock::new(silent).await.api();
    let client = limbo::Client::new(api.timeout(Duration::from_millis(200)).retries(0));
    let error = client.endpoints().await.unwrap_err();
    assert!(error.to_string().contains("timed out"), "{error}");
}

#[tokio::test]
async fn a_vendors_words_stay_text_and_never_show_the_token() {
    let mock = Mock::always(401, json!({ "error": format!("\u{1b}[2J\nbad {TOKEN}") })).await;
    let error = mock.limai().webhooks().await.unwrap_err();
    let words = format!("{error} {error:?} {:?} {:?}", mock.limai(), mock.limbo());
    assert!(
        !words.contains(TOKEN) && !words.contains(char::is_control),
        "{words}"
    );
}

#[tokio::test]
async fn a_broken_connection_keeps_its_source() {
    let mock = Mock::new(|_| crate::mock::cut_off("{")).await;
    let error = mock.limbo().endpoints().await.unwrap_err();
    assert!(
        std::error::Error::source(&error)
            .unwrap()
            .is::<reqwest::Error>()
    );
}
