//! Register, verify, receive, and rotate with deliveries in mid-retry.

use std::time::Duration;

use limbo_verify::{LimAi, Limbo};
use limbo_verify_client::Error;
use limbo_verify_sender::Sample;

use crate::service::Service;
use crate::vendor::{LIMAI_KIND, LIMBO_KIND, Vendors, hours, settings};

#[tokio::test]
async fn limbo_rotates_on_two_replicas_and_every_event_is_handled() {
    let vendors = Vendors::start().await;
    let (service, id, _) = vendors.set_up_limbo().await;
    let test = vendors.limbo.send_test(&id).await.unwrap();
    vendors.emit::<Limbo>(LIMBO_KIND, 20);
    vendors.sandbox.settle().await;
    assert!(
        !vendors
            .limbo
            .event(&test.id)
            .await
            .unwrap()
            .is_missed_by(&id)
    );

    service.set_down(true);
    vendors.emit::<Limbo>(LIMBO_KIND, 20);
    vendors.sandbox.settle().await;
    assert_eq!(vendors.sandbox.pending(), 20);
    let secret = vendors.limbo.rotate_secret(&id).await.unwrap().secret;
    service.set_down(false);

    service.deploy_to(0, &secret);
    let impatient = service.balanced().patience(Duration::from_secs(2));
    let half = impatient.wait_until_accepted::<Limbo>(&secret).await;
    assert!(matches!(half, Err(Error::NotAccepted { .. })), "{half:?}");
    vendors.emit::<Limbo>(LIMBO_KIND, 20);
    vendors.sandbox.settle().await;

    service.deploy_to(1, &secret);
    let replicas = service.balanced();
    replicas
        .wait_until_accepted::<Limbo>(&secret)
        .await
        .unwrap();
    vendors.emit::<Limbo>(LIMBO_KIND, 20);
    vendors.sandbox.advance(hours(24)).await;
    service
        .ledger
        .assert_each_once(&[vendors.sent(), vec![test.id]].concat());
}

#[tokio::test]
async fn limai_rotates_on_two_replicas_and_every_event_is_handled() {
    let vendors = Vendors::start().await;
    let (service, id) = vendors.set_up_limai().await;
    vendors.emit::<LimAi>(LIMAI_KIND, 20);
    vendors.sandbox.settle().await;

    service.set_down(true);
    vendors.emit::<LimAi>(LIMAI_KIND, 20);
    vendors.sandbox.settle().await;
    let secret = vendors.limai.rotate_secret(&id).await.unwrap().secret;
    assert!(vendors.sandbox.pending() > 0);
    service.set_down(false);

    service.deploy_to(0, &secret);
    let impatient = service.balanced().patience(Duration::from_secs(2));
    let half = vendors
        .limai
        .finish_rotation(&id, &secret, &impatient)
        .await;
    assert!(matches!(half, Err(Error::NotAccepted { .. })), "{half:?}");
    assert!(!vendors.limai.webhook(&id).await.unwrap().is_receiving());
    vendors.sandbox.advance(hours(1)).await;

    service.deploy_to(1, &secret);
    let replicas = service.balanced();
    let unverified = vendors.limai.finish_rotation(&id, &secret, &replicas).await;
    let unverified = unverified.unwrap().unwrap().duration();
    assert!((hours(1)..hours(2)).contains(&unverified), "{unverified:?}");
    vendors.emit::<LimAi>(LIMAI_KIND, 20);
    vendors.sandbox.advance(hours(1)).await;
    service.ledger.assert_each_once(&vendors.sent());
}

#[tokio::test]
async fn limai_fails_verification_before_the_secret_is_deployed_and_sends_nothing() {
    let (vendors, service) = (Vendors::start().await, Service::<LimAi>::start().await);
    let issued = vendors.limai.create(&settings(&service.url)).await.unwrap();
    let early = vendors.limai.verify(&issued.resource.unwrap().id).await;
    assert!(matches!(early, Err(Error::EndpointFailed(_))), "{early:?}");
    let addressed = vendors.sandbox.emit(Sample::<LimAi>::new(LIMAI_KIND));
    assert_eq!(addressed.unwrap(), 0);
}
