//! Each route of the client against the same route of the sandbox.

use futures_util::TryStreamExt;
use limbo_verify::{LimAi, Limbo};
use limbo_verify_client::limai::Settings;
use limbo_verify_client::limbo::{EndpointUpdate, EventFilter};

use crate::vendor::{LIMAI_KIND, LIMBO_KIND, Vendors, hours};

#[tokio::test]
async fn a_limbo_endpoint_is_changed_listed_and_deleted() {
    let vendors = Vendors::start().await;
    let ((_service, id, _), limbo) = (vendors.set_up_limbo().await, &vendors.limbo);
    let update = async |update| limbo.update(&id, &update).await.unwrap();
    update(EndpointUpdate::new().description("Tills")).await;
    let left = update(EndpointUpdate::new().events([LIMBO_KIND, "album.status_changed"])).await;
    assert_eq!(
        (left.description.as_deref(), left.events.len()),
        (Some("Tills"), 2)
    );
    let cleared = update(EndpointUpdate::new().clear_description()).await;
    assert_eq!(cleared.description, None);
    assert_eq!(limbo.endpoints().await.unwrap(), [cleared]);

    vendors.emit::<Limbo>(LIMBO_KIND, 3);
    vendors.sandbox.advance(hours(2)).await;
    vendors.emit::<Limbo>(LIMBO_KIND, 2);
    vendors.emit::<Limbo>("album.status_changed", 1);
    let since = vendors.sandbox.now().checked_sub(hours(1)).unwrap();
    let events = limbo.events(EventFilter::new().kind(LIMBO_KIND).since(since));
    let ids: Vec<_> = events.map_ok(|event| event.id).try_collect().await.unwrap();
    assert!(ids.iter().rev().eq(&vendors.sent()[3..5]));

    limbo.delete(&id).await.unwrap();
    assert!(limbo.endpoints().await.unwrap().is_empty());
}

#[tokio::test]
async fn a_limai_webhook_is_changed_paused_measured_and_deleted() {
    let vendors = Vendors::start().await;
    let ((service, id), limai) = (vendors.set_up_limai().await, &vendors.limai);
    vendors.emit::<LimAi>(LIMAI_KIND, 60);
    vendors.sandbox.settle().await;
    let log: Vec<_> = limai.deliveries(&id, None).try_collect().await.unwrap();
    assert!(
        log.iter()
            .rev()
            .map(|row| &row.event_id)
            .eq(&vendors.sent())
    );
    assert!(log.iter().all(|row| row.is_delivered()));
    let metrics = limai.metrics(&id, Some("7d"), Some("day")).await.unwrap();
    assert_eq!(
        (metrics.successful_events, metrics.per_route[0].total_events),
        (60, 60)
    );
    let retry = limai.retry(&id, &[&log[0].event_id]).await.unwrap();
    assert!(retry.retried.is_empty() && retry.skipped.is_empty());

    assert!(!limai.pause(&id).await.unwrap().is_receiving());
    assert!(limai.resume(&id).await.unwrap().is_receiving());
    let moved = Settings::new()
        .url(format!("{}?moved", service.url))
        .agents([""; 0]);
    let moved = limai.update(&id, &moved).await.unwrap();
    assert!(!moved.is_verified && moved.deployments.len() == 1);
    assert_eq!(limai.webhooks().await.unwrap(), [moved]);
    let unrouted = limai
        .update(&id, &Settings::new().deployments([""; 0]))
        .await;
    assert_eq!(unrouted.unwrap_err().status(), Some(400));

    limai.delete(&id).await.unwrap();
    assert!(limai.webhooks().await.unwrap().is_empty());
}
