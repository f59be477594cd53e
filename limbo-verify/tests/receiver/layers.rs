//! The seam that adapters use.

use futures_util::FutureExt;
use limbo_verify::adapter::{Admitted, FinishOnDrop};
use limbo_verify::receiver::Claimed;

use crate::request::{Request, chunks};
use crate::*;

async fn accept(receiver: &Receiver<Limbo>, body: String) -> Admitted<Limbo> {
    receiver
        .accept(Request::signed(&body), chunks(&body, 999))
        .await
        .unwrap()
}

async fn slow<T>(_: T) -> Result<(), String> {
    sleep(2).await;
    Ok(())
}

#[tokio::test]
async fn only_a_2xx_from_the_service_marks_the_id_done() {
    let receiver = receiver().await;
    log::take();
    for (status, logged) in [
        (Some(199), "the handler answered 199"),
        (Some(300), "the handler answered 300"),
        (None, "the handler gave no response"),
        (Some(299), "outcome=\"handled\""),
    ] {
        let delivery = accept(&receiver, body("a")).await;
        assert_eq!(
            delivery.around(async |_| status, |status| *status).await,
            Ok(status)
        );
        assert!(log::take().contains(logged), "{logged}");
    }
    let again = accept(&receiver, body("a"))
        .await
        .around(async |_| 200, |_| Some(200));
    assert_eq!(again.await, Err(Outcome::Duplicate));
}

#[tokio::test]
async fn behind_a_layer_nothing_claims_twice_and_the_event_can_be_taken_again() {
    let (receiver, stranger) = (receiver().await, receiver().await);
    log::take();
    let service = async |claimed: Claimed<Limbo>| {
        assert!(claimed.delivery(Some(&stranger)).is_none());
        let inner = || claimed.delivery(Some(&receiver)).unwrap();
        assert!(
            format!("{claimed:?} {:?}", inner())
                .matches("id: \"a\"")
                .count()
                == 2
        );
        assert_eq!(claimed.event().unwrap().data, claimed.event().unwrap().data);
        assert_eq!(inner().around(async |_| 7, |_| None).await, Ok(7));
        assert_eq!(
            claimed.delivery(None).unwrap().once(succeed).await,
            Outcome::Handled
        );
        inner().once(async |_| Err("db down")).await.status()
    };
    let answered = accept(&receiver, body("a"))
        .await
        .around(service, |status| Some(*status));
    assert_eq!(answered.await, Ok(500));
    let log = log::take();
    assert!(
        log.lines().count() == 1 && log.contains("the handler failed: db down"),
        "{log}"
    );
}

#[tokio::test]
async fn data_that_does_not_fit_reaches_only_a_handler_of_bytes_and_never_silently() {
    let receiver = receiver().await;
    log::take();
    let typed = async |claimed: Claimed<Limbo>| claimed.event().unwrap_err().status();
    let answered = accept(&receiver, misfit("a"))
        .await
        .around(typed, |status| Some(*status));
    assert_eq!(answered.await, Ok(500));
    let log = log::take();
    assert!(
        log.contains("outcome=\"bad_event_data\"") && !log.contains("note="),
        "{log}"
    );

    let answered = accept(&receiver, misfit("a"))
        .await
        .around(async |_| (), |()| Some(200));
    assert_eq!(answered.await, Ok(()));
    let log = log::take();
    assert!(
        log.starts_with(" WARN") && log.contains("data.webhook_endpoint"),
        "{log}"
    );

    let delivery = accept(&receiver, misfit("b")).await;
    let of_bytes =
        delivery.once_raw(async |raw| (raw.body == misfit("b")).then_some(()).ok_or("changed"));
    assert_eq!(of_bytes.await, Outcome::Handled);
}

#[tokio::test(start_paused = true)]
async fn a_dropped_handler_finishes_on_a_task() {
    let receiver = receiver().await;
    let work = async {
        let sent = FinishOnDrop::new(accept(&receiver, body("a")).await, |d| d.once(slow));
        let local = FinishOnDrop::local(accept(&receiver, body("b")).await, |d| d.once(slow));
        assert!(format!("{sent:?}").starts_with("FinishOnDrop"));
        assert_eq!((sent.now_or_never(), local.now_or_never()), (None, None));
        drop(FinishOnDrop::new(
            accept(&receiver, body("never begun")).await,
            |d| d.once(succeed),
        ));
        sleep(3).await;
    };
    tokio::task::LocalSet::new().run_until(work).await;
    assert_eq!(deliver(&receiver, "a").await, "duplicate");
    assert_eq!(deliver(&receiver, "b").await, "duplicate");
    assert_eq!(deliver(&receiver, "never begun").await, "handled");
}

#[tokio::test(start_paused = true)]
async fn a_layers_time_limit_also_cancels_a_once_behind_it() {
    let receiver = builder().handler_timeout(Duration::from_secs(1));
    let receiver = receiver.start(MemoryStore::new()).await.unwrap();
    let (finished, told) = tokio::sync::oneshot::channel();
    let handler = async |event| slow(event).await.map(|()| finished.send(()).unwrap());
    let service = |claimed: Claimed<Limbo>| {
        FinishOnDrop::new(claimed.delivery(None).unwrap(), |d| d.once(handler))
    };
    let answered = accept(&receiver, body("a"))
        .await
        .around(service, |_| Some(200));
    assert_eq!(answered.await.unwrap_err().code(), "handler_failed");
    assert!(told.await.is_err());
}

#[test]
fn a_guard_dropped_after_its_runtime_does_not_panic() {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .build()
        .unwrap();
    let mut guard = None;
    runtime.block_on(async {
        let delivery = accept(&receiver().await, body("a")).await;
        let guard = guard.insert(FinishOnDrop::new(delivery, |d| d.once(slow)));
        assert_eq!(guard.now_or_never(), None);
    });
    drop(runtime);
    drop(guard);
}

#[tokio::test]
async fn a_2xx_cannot_acknowledge_a_once_that_failed_behind_the_layer() {
    let receiver = receiver().await;
    let careless = async |claimed: Claimed<Limbo>| {
        let _ = claimed
            .delivery(None)
            .unwrap()
            .once(async |_| Err("db down"))
            .await;
    };
    let answered = accept(&receiver, body("a"))
        .await
        .around(careless, |()| Some(200));
    assert_eq!(answered.await.unwrap_err().code(), "handler_failed");
    assert_eq!(deliver(&receiver, "a").await, "handled");
}
