//! Lists that change while they are read.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use futures_util::TryStreamExt;
use limbo_verify_client::Error;
use limbo_verify_client::limbo::EventFilter;
use serde_json::{Value, json};

use crate::mock::{Asked, Mock, history_page, log_page, log_row, reply, sent_event};

async fn history(mock: &Mock) -> Result<Vec<String>, Error> {
    let events = mock.limbo().events(EventFilter::new());
    events.map_ok(|event| event.id).try_collect().await
}

/// Serves a list of 300 rows that `change` alters after each request, to both clients in turn.
/// Checks that every row that stayed is listed, once and in order. Returns the most requests made.
async fn read_while(change: impl FnMut(&mut Vec<u64>) + Clone + Send + 'static) -> usize {
    let mut requests = 0;
    for is_limbo in [true, false] {
        let list = Arc::new(Mutex::new((0..300).rev().collect::<Vec<u64>>()));
        let (served, mut change) = (list.clone(), change.clone());
        let mock = Mock::new(move |asked: &Asked| {
            let mut list = served.lock().unwrap();
            let rows = |row: fn(u64) -> Value| list.iter().copied().map(row).collect::<Vec<_>>();
            let page = match is_limbo {
                true => history_page(asked, &rows(sent_event), 40),
                false => log_page(asked, &rows(log_row)),
            };
            change(&mut list);
            reply(200, page)
        });
        let mock = mock.await;
        let ids = if is_limbo {
            history(&mock).await
        } else {
            let rows = mock.limai().deliveries("w", None);
            rows.map_ok(|row| row.event_id).try_collect().await
        };
        let listed = ids.unwrap().into_iter().map(|id| id[4..].parse().unwrap());
        let listed: Vec<u64> = listed.filter(|n| *n < 300).collect();
        assert!(listed.is_sorted_by(|a, b| a > b), "{listed:?}");
        let listed: HashSet<_> = listed.into_iter().collect();
        for n in list.lock().unwrap().iter().filter(|n| **n < 300) {
            assert!(listed.contains(n), "row {n} was skipped");
        }
        requests = requests.max(mock.asked().len());
    }
    requests
}

#[tokio::test]
async fn a_still_list_takes_one_request_a_page() {
    assert_eq!(read_while(|_| {}).await, 8);
}

#[tokio::test]
async fn arrivals_and_removals_anywhere_leave_no_gap() {
    for seed in 0..12 {
        let (mut random, mut next) = (fastrand::Rng::with_seed(seed), 300);
        read_while(move |list| {
            let most = if random.u8(..8) == 0 { 70 } else { 6 };
            for _ in 0..random.usize(..most) {
                list.insert(0, next);
                next += 1;
            }
            let most = if random.u8(..8) == 0 { 70 } else { 6 };
            for _ in 0..random.usize(..most).min(list.len()) {
                list.remove(random.usize(..list.len()));
            }
        })
        .await;
    }
}

#[tokio::test]
async fn a_list_that_loses_a_row_at_every_request_is_read_in_few_more_requests() {
    assert!(read_while(|list| _ = list.pop()).await <= 12);
    assert!(read_while(|list| _ = list.remove(0)).await <= 12);
}

#[tokio::test]
async fn an_empty_page_ends_an_empty_list_and_is_an_error_in_a_longer_one() {
    let mock = Mock::new(|asked| reply(200, history_page(asked, &[], 100))).await;
    assert!(history(&mock).await.unwrap().is_empty());

    let mock = Mock::new(|asked| {
        let mut page = history_page(asked, &[], 100);
        page["meta"]["page"]["total"] = 7.into();
        reply(200, page)
    });
    let error = history(&mock.await).await.unwrap_err().to_string();
    assert!(
        error.contains("has 7 rows, but its pages do not get past row 0"),
        "{error}"
    );
}

#[tokio::test]
async fn a_server_that_always_gives_the_first_page_is_an_error_not_a_loop() {
    let page = json!({ "deliveries": [log_row(1)], "total": u64::MAX, "offset": 0 });
    let mock = Mock::always(200, page).await;
    let rows: Result<Vec<_>, _> = mock.limai().deliveries("w", None).try_collect().await;
    assert!(matches!(rows, Err(Error::Decode(_))));
}

#[tokio::test]
async fn a_page_size_that_limbo_refuses_falls_back_to_its_default() {
    let events: Vec<_> = (0..45).rev().map(sent_event).collect();
    let mock = Mock::new(move |asked| match asked.number("page[size]") {
        21.. => reply(422, r#"{"errors":[{"source":{"parameter":"page[size]"}}]}"#),
        _ => reply(200, history_page(asked, &events, 20)),
    });
    assert_eq!(history(&mock.await).await.unwrap().len(), 45);
}
