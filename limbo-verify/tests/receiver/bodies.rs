use futures_util::{StreamExt, stream};
use limbo_verify::Bytes;
use limbo_verify::receiver::{Tenant, TenantFrom};
use tokio::time::Instant;

use crate::request::{Request, chunks};
use crate::*;

const MIB: usize = 1024 * 1024;

fn padded(length: usize) -> String {
    let body = body("a");
    " ".repeat(length - body.len()) + &body
}

async fn accept<E: Into<Box<dyn std::error::Error + Send + Sync>>>(
    receiver: &Receiver<Limbo>,
    request: Request,
    chunks: impl futures_util::Stream<Item = Result<Bytes, E>>,
) -> &'static str {
    let accepted = receiver.accept(request, chunks).await;
    accepted.map_or_else(|outcome| outcome.code(), |_| "accepted")
}

#[tokio::test]
async fn a_body_is_accepted_however_it_is_split() {
    let (receiver, body) = (receiver().await, body("a"));
    for size in 1..=body.len() {
        let delivery = receiver
            .accept(Request::signed(&body), chunks(&body, size))
            .await;
        assert_eq!(delivery.unwrap().raw().body, body);
    }
}

#[tokio::test]
async fn the_limit_is_two_mebibytes_declared_or_not() {
    let receiver = receiver().await;
    for (length, code) in [(2 * MIB, "accepted"), (2 * MIB + 1, "body_too_large")] {
        let body = padded(length);
        let request = Request::signed(&body);
        assert_eq!(
            accept(&receiver, request.clone(), chunks(&body, 9000)).await,
            code
        );
        let declared = request.with("content-length", length);
        assert_eq!(accept(&receiver, declared, chunks(&body, 9000)).await, code);
    }
}

#[tokio::test(start_paused = true)]
async fn what_the_head_refuses_is_not_read() {
    let (receiver, start) = (receiver().await, Instant::now());
    let silent = stream::pending::<Result<Bytes, &str>>;
    let huge = Request::signed("").with("content-length", u64::MAX);
    assert_eq!(accept(&receiver, huge, silent()).await, "body_too_large");
    let blank = Request::default()
        .with("limbo-signature", " ")
        .with("limbo-signature", "");
    assert_eq!(
        accept(&receiver, blank, silent()).await,
        "missing_signature"
    );
    assert_eq!(start.elapsed(), Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn a_trickling_body_is_a_timeout() {
    let (receiver, body, start) = (receiver().await, body("a"), Instant::now());
    let trickle = chunks(&body, 1).then(async |chunk| (sleep(1).await, chunk).1);
    assert_eq!(
        accept(&receiver, Request::signed(&body), trickle).await,
        "body_timeout"
    );
    assert_eq!(start.elapsed().as_secs(), 10);
}

#[tokio::test]
async fn the_log_has_every_cause_of_a_broken_body_once() {
    #[derive(Debug, thiserror::Error)]
    enum Layer {
        #[error("{0}")]
        Repeats(#[source] Box<Layer>),
        #[error("error reading a body")]
        Hides(#[source] std::io::Error),
    }
    let cause = Layer::Hides(std::io::Error::other("length limit exceeded"));
    let broken = stream::iter([Ok("{".into()), Err(Layer::Repeats(cause.into()))]);
    log::take();
    let code = accept(&receiver().await, Request::signed(""), broken).await;
    let log = log::take();
    assert_eq!(code, "body_unreadable");
    let expected = "could not be read: error reading a body: length limit exceeded\"";
    assert!(log.contains(expected), "{log}");
}

#[tokio::test(start_paused = true)]
async fn a_body_counts_against_the_budget_while_its_tenant_is_looked_up() {
    let find = async |name| {
        (
            sleep(1).await,
            Ok::<_, &str>(Some(Tenant::new(name, secret()))),
        )
            .1
    };
    let receiver = Receiver::with_tenants(TenantFrom::Host, find).clock(clock());
    let receiver = receiver.start(MemoryStore::new()).await.unwrap();
    let send = async |signed: &str, sent: Bytes| {
        let request = Request::signed(signed).with("host", "acme");
        accept(&receiver, request, stream::iter([Ok::<_, &str>(sent)])).await
    };
    let (large, small) = (padded(2 * MIB), body("a"));
    let forged = Bytes::from(large.clone());
    let flood = futures_util::future::join_all((0..100).map(|_| send("", forged.clone())));
    let (codes, ordinary) = tokio::join!(biased; flood, send(&small, small.clone().into()));
    let count = |code| codes.iter().filter(|found| **found == code).count();
    assert_eq!((count("bad_signature"), count("unavailable")), (66, 34));
    assert_eq!(ordinary, "accepted");
    assert_eq!(send(&large, forged).await, "accepted");
}

#[tokio::test]
async fn repeated_header_lines_read_as_one() {
    let (body, header) = (body("a"), signature(&body("a")));
    let (time, mac) = header.split_once(',').unwrap();
    let request = Request::default()
        .with("limbo-signature", mac)
        .with("limbo-signature", time);
    assert_eq!(
        accept(&receiver().await, request, chunks(&body, 999)).await,
        "accepted"
    );
}

#[tokio::test]
async fn the_log_says_when_the_body_was_already_taken() {
    let (receiver, body) = (receiver().await, body("a"));
    let undeclared = Request::signed(&body);
    let declared = undeclared.clone().with("content-length", body.len());
    let same_length = body.replace("private", "changed");
    log::take();
    for (request, left, noted) in [
        (&declared, "", true),
        (&declared, "{}", true),
        (&undeclared, "", true),
        (&declared, &same_length, false),
        (&undeclared, "{}", false),
    ] {
        assert_eq!(
            accept(&receiver, request.clone(), chunks(left, 999)).await,
            "bad_signature"
        );
        assert_eq!(
            log::take().contains("an earlier extractor or middleware"),
            noted
        );
    }
}

/// Holds `count` bodies open, each of which has sent `length` bytes.
async fn stall(
    receiver: &Receiver<Limbo>,
    count: usize,
    length: usize,
) -> Vec<JoinHandle<&'static str>> {
    let sent = Bytes::from(vec![b' '; length]);
    let stall_one = |_| {
        let receiver = receiver.clone();
        let chunks = stream::iter([Ok::<_, &str>(sent.clone())]).chain(stream::pending());
        tokio::spawn(async move { accept(&receiver, Request::signed(""), chunks).await })
    };
    let tasks = (0..count).map(stall_one).collect();
    sleep(1).await;
    tasks
}

#[tokio::test(start_paused = true)]
async fn unfinished_bodies_share_128_mebibytes_and_never_shut_out_a_small_one() {
    let receiver = receiver().await;
    let send = async |length| {
        let body = padded(length);
        accept(&receiver, Request::signed(&body), chunks(&body, 10_000)).await
    };
    let mut stalled = stall(&receiver, 127, MIB + 64 * 1024).await;
    assert_eq!(send(MIB + 64 * 1024).await, "accepted");
    assert_eq!(send(MIB + 64 * 1024 + 1).await, "unavailable");

    stalled.extend(stall(&receiver, 100, MIB + 64 * 1024).await);
    assert_eq!(send(64 * 1024).await, "accepted");
    assert_eq!(send(64 * 1024 + 1).await, "unavailable");
    assert_eq!(send(2 * MIB + 1).await, "body_too_large");

    for task in stalled {
        assert_eq!(task.await.unwrap(), "body_timeout");
    }
    assert_eq!(send(2 * MIB).await, "accepted");
}

#[tokio::test]
async fn a_body_in_one_chunk_is_not_copied() {
    let (request, sent) = (Request::signed(&body("a")), Bytes::from(body("a")));
    let one = stream::iter([Ok::<_, &str>(sent.clone())]);
    let delivery = receiver().await.accept(request, one).await.unwrap();
    assert_eq!(delivery.raw().body.as_ptr(), sent.as_ptr());
}
