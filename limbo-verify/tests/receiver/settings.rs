use crate::*;

#[tokio::test]
async fn a_setting_that_would_break_the_promise_is_refused_at_the_start() {
    let millis = Duration::from_millis;
    for (builder, expected) in [
        (
            builder().lease(Duration::ZERO),
            "lease is 0ns, but must be at least 100ms",
        ),
        (builder().lease(millis(99)), "lease is 99ms"),
        (
            builder().handler_timeout(Duration::ZERO),
            "handler_timeout is 0ns",
        ),
        (
            builder().store_timeout(Duration::ZERO),
            "store_timeout is 0ns",
        ),
        (
            builder().body_timeout(Duration::ZERO),
            "body_timeout is 0ns",
        ),
        (builder().max_body(0), "max_body is 0"),
        (
            builder().retention(millis(600_999)),
            "retention is 600.999s, but must be at least 601s",
        ),
    ] {
        let error = builder
            .start(MemoryStore::new())
            .await
            .unwrap_err()
            .to_string();
        assert!(error.starts_with(expected), "{error}");
    }
    assert!(
        builder()
            .start(MemoryStore::with_capacity(0))
            .await
            .is_err()
    );
    assert!(
        builder()
            .lease(millis(100))
            .retention(millis(601_000))
            .start(MemoryStore::new())
            .await
            .is_ok()
    );
}

#[tokio::test(start_paused = true)]
async fn the_largest_settings_overflow_nothing() {
    let max = Duration::MAX;
    let builder = builder()
        .lease(max)
        .handler_timeout(max)
        .store_timeout(max)
        .body_timeout(max);
    let builder = builder.max_age(max).max_ahead(max).max_body(usize::MAX);
    let receiver = builder.start(MemoryStore::new()).await.unwrap();
    assert_eq!(
        begin(&receiver, "a", 1, Ok(())).await.await.unwrap(),
        "handled"
    );
    tokio::time::advance(99 * 365 * DAY).await;
    assert_eq!(deliver(&receiver, "a").await, "duplicate");
    tokio::time::advance(2 * 365 * DAY).await;
    assert_eq!(deliver(&receiver, "a").await, "handled");
    receiver.drain().await;
}

#[tokio::test(start_paused = true)]
async fn ids_are_kept_for_the_vendors_retention_or_a_wider_window() {
    for (builder, days) in [
        (builder(), 31),
        (builder().max_age(40 * DAY), 40),
        (builder().retention(DAY), 1),
    ] {
        let receiver = builder.start(MemoryStore::new()).await.unwrap();
        deliver(&receiver, "a").await;
        tokio::time::advance(days * DAY - Duration::from_secs(1)).await;
        assert_eq!(deliver(&receiver, "a").await, "duplicate");
        sleep(302).await;
        assert_eq!(deliver(&receiver, "a").await, "handled");
    }
}

#[tokio::test]
async fn a_handlers_transaction_learns_the_retention() {
    let receiver = builder().retention(DAY).start(MemoryStore::new());
    let check = async |event| match limbo_verify::backend::Handling::of(&event) {
        Some(run) if run.retention() == DAY => Ok(()),
        run => Err(format!("{run:?}")),
    };
    let outcome = deliver_to(&receiver.await.unwrap(), "a", check).await;
    assert_eq!(outcome, Outcome::Handled);
}
