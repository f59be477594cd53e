//! 1,000 events fall on the first day of an outage. Catch-up runs beside live traffic, and is
//! interrupted once.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use limbo_verify::{LimAi, Limbo, Timestamp};
use limbo_verify_client::limai::Fate;
use limbo_verify_client::limbo::{DeliveryStatus, EndpointUpdate, Gap};
use limbo_verify_client::{ReceiverUrl, limai};
use limbo_verify_sender::{Sample, Vendor};

use crate::service::{PATIENCE, Service, until};
use crate::vendor::{LIMAI_KIND, LIMBO_KIND, Vendors, hours};

/// Returns when the outage began.
async fn outage<P: Vendor>(
    vendors: &Vendors,
    service: &Service<P>,
    kind: &str,
    days: u64,
) -> Timestamp {
    // Limbo's times are whole seconds, and the window is to start after the set-up.
    vendors.sandbox.advance(Duration::from_secs(2)).await;
    let start = vendors.sandbox.now().checked_sub(Duration::from_secs(1));
    service.set_down(true);
    for _ in 0..8 {
        vendors.emit::<P>(kind, 125);
        vendors.sandbox.advance(hours(3)).await;
    }
    vendors.sandbox.advance(hours(24 * (days - 1))).await;
    service.set_down(false);
    start.unwrap()
}

/// Drops `run` partway through.
async fn interrupt<T>(run: impl Future<Output = T>, tried: &AtomicUsize) {
    tokio::select! {
        _ = run => panic!("it was not interrupted"),
        () = until("400 were tried", || tried.load(SeqCst) >= 400) => {}
    }
}

fn counter() -> (Arc<AtomicUsize>, impl FnMut(usize) + Send + Sync) {
    let tried = Arc::new(AtomicUsize::new(0));
    (tried.clone(), move |now| tried.store(now, SeqCst))
}

#[tokio::test]
async fn after_three_days_limbos_pending_events_are_each_handled_once_in_process() {
    let vendors = Vendors::start().await;
    let (service, id, _) = vendors.set_up_limbo().await;
    let since = outage(&vendors, &service, LIMBO_KIND, 3).await;
    let missed = async || vendors.limbo.missed(&id, since).await.unwrap();
    let record = |event| service.ledger.clone().record(event);

    let listed: Vec<_> = missed().await.map(Result::unwrap).collect();
    let pending = listed
        .iter()
        .filter(|e| e.deliveries[0].status == DeliveryStatus::Pending);
    assert!(pending.count() > 900);
    assert!(listed.iter().map(|event| &event.id).eq(&vendors.sent()));

    let live = tokio::spawn(vendors.clone().live_traffic::<Limbo>(LIMBO_KIND));
    let (tried, count) = counter();
    let first = missed().await.on_progress(count);
    interrupt(first.handle(&service.receivers[0], None, record), &tried).await;
    assert!(service.ledger.len() < 1000);
    let resumed = missed()
        .await
        .handle(&service.receivers[1], None, record)
        .await
        .unwrap();
    assert!(resumed.gaps.is_empty() && resumed.not_tried == 0);
    assert!(
        resumed
            .unfinished
            .iter()
            .all(|event| event.code == "in_flight")
    );
    live.await.unwrap();
    vendors.sandbox.settle().await;
    // The event that the interruption cut off stays in flight until its release has landed.
    let (start, mut report) = (Instant::now(), resumed);
    while !report.is_complete() {
        assert!(start.elapsed() < PATIENCE, "{report:?}");
        let again = missed().await.handle(&service.receivers[1], None, record);
        report = again.await.unwrap();
    }
    service.ledger.assert_each_once(&vendors.sent());

    let second = missed()
        .await
        .handle(&service.receivers[0], None, record)
        .await
        .unwrap();
    assert!(second.is_complete() && second.acknowledged > 900);
    assert_eq!(second.handled, 0);
    vendors.sandbox.advance(hours(72)).await;
    assert_eq!(vendors.sandbox.pending(), 0);
    service.ledger.assert_each_once(&vendors.sent());
}

#[tokio::test]
async fn after_limbo_disables_the_endpoint_its_events_are_each_handled_once_by_delivery() {
    let vendors = Vendors::start().await;
    let (service, id, secret) = vendors.set_up_limbo().await;
    let since = outage(&vendors, &service, LIMBO_KIND, 6).await;
    let missed = async || vendors.limbo.missed(&id, since).await.unwrap();
    let to = ReceiverUrl::new(&service.url).unwrap();
    let unaddressed = vendors.sandbox.emit(Sample::<Limbo>::new(LIMBO_KIND));
    assert_eq!(unaddressed.unwrap(), 0);

    let first = missed().await;
    assert!(
        matches!(first.gaps(), [Gap::Disabled { since: Some(_), .. }]),
        "{first:?}"
    );
    assert_eq!(first.len(), 1000);
    let enable = EndpointUpdate::new().active(true);
    vendors.limbo.update(&id, &enable).await.unwrap();

    let live = tokio::spawn(vendors.clone().live_traffic::<Limbo>(LIMBO_KIND));
    let (tried, count) = counter();
    interrupt(first.on_progress(count).deliver(&to, &secret), &tried).await;
    assert!(service.ledger.len() < 1000);
    let resumed = missed().await.deliver(&to, &secret).await.unwrap();
    assert!(
        resumed
            .unfinished
            .iter()
            .all(|event| event.code == "in_flight")
    );
    live.await.unwrap();
    vendors.sandbox.advance(hours(1)).await;
    service.ledger.assert_each_once(&vendors.sent());

    let second = missed().await.deliver(&to, &secret).await.unwrap();
    assert_eq!((second.acknowledged, second.is_complete()), (1000, true));
    service.ledger.assert_each_once(&vendors.sent());

    vendors.sandbox.advance(hours(25 * 24)).await;
    let late = missed().await;
    assert!(
        matches!(late.gaps(), [Gap::Expired { .. }, Gap::Changed { .. }]) && late.len() == 0,
        "{late:?}"
    );
}

async fn failures(vendors: &Vendors, id: &str) -> limai::Missed {
    let missed = vendors.limai.missed(id, None).await.unwrap();
    missed.pace(50, Duration::from_millis(20))
}

#[tokio::test]
async fn limais_failures_are_each_handled_once_through_retry() {
    let vendors = Vendors::start().await;
    let (service, id) = vendors.set_up_limai().await;
    outage(&vendors, &service, LIMAI_KIND, 3).await;

    service.set_down(true);
    let early = failures(&vendors, &id).await.requeue().await;
    assert_eq!((early.unfinished.len(), early.not_tried), (1, 999));
    service.set_down(false);

    let live = tokio::spawn(vendors.clone().live_traffic::<LimAi>(LIMAI_KIND));
    let (tried, count) = counter();
    interrupt(
        failures(&vendors, &id).await.on_progress(count).requeue(),
        &tried,
    )
    .await;
    assert!(service.ledger.len() < 1000);
    let resumed = failures(&vendors, &id).await.requeue().await;
    assert!(
        resumed.is_complete() && resumed.delivered > 0,
        "{resumed:?}"
    );
    live.await.unwrap();
    vendors.sandbox.advance(hours(1)).await;
    service.ledger.assert_each_once(&vendors.sent());

    let second = failures(&vendors, &id).await.requeue().await;
    assert_eq!((second.delivered, second.is_complete()), (0, true));
    service.ledger.assert_each_once(&vendors.sent());
}

#[tokio::test]
async fn limais_failures_older_than_a_week_are_reported_as_gone() {
    let vendors = Vendors::start().await;
    let (service, id) = vendors.set_up_limai().await;
    service.set_down(true);
    for days in [6, 2] {
        vendors.emit::<LimAi>(LIMAI_KIND, 15);
        vendors.sandbox.advance(hours(24 * days)).await;
    }
    service.set_down(false);
    let report = failures(&vendors, &id).await.requeue().await;
    let sent = vendors.sent();
    assert_eq!((report.delivered, report.unfinished.len()), (15, 15));
    for event in &report.unfinished {
        assert!(event.fate == Fate::PayloadGone && sent[..15].contains(&event.event_id));
    }
    service.ledger.assert_each_once(&sent[15..]);
}
