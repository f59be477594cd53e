use crate::raw::{CHUNKED, Raw, answer, refusal, signing, write_chunk};
use crate::*;

const MIB: usize = 1024 * 1024;

on_both!(["/once", "/layer"]:
    a_character_split_between_chunks_is_accepted,
    a_body_over_the_limit_is_413_declared_or_chunked,
    a_body_that_trickles_or_stops_is_408,
    nothing_is_inflated_and_no_content_type_is_needed,
    a_header_that_a_proxy_split_into_lines_is_read_whole,
);

on_both!(["/bytes", "/json"]: extractors_behind_the_layer_get_the_whole_body_up_to_our_limit);

on_both!(["/eaten"]: the_log_says_when_the_body_was_taken_earlier);

fn of_length(length: usize) -> Sample<Limbo> {
    let empty = sample().set("data.message", "").unwrap();
    let filler = "x".repeat(length - empty.body().len());
    empty.set("data.message", filler).unwrap()
}

async fn a_character_split_between_chunks_is_accepted(target: Target) {
    let rig = target.plain::<Limbo>().await;
    for offset in 0..=4 {
        let body = sample().set("data.message", "🎵").unwrap().body();
        let (first, second) = body.split_at(body.iter().position(|&b| b == 0xF0).unwrap() + offset);
        let mut raw = Raw::open(
            rig.server.address,
            target.route,
            &(signing(&body) + CHUNKED),
        )
        .await;
        for chunk in [first, second, b""] {
            write_chunk(&mut raw.writer, chunk).await.unwrap();
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        assert_eq!(answer(&mut raw.reader).await, "200");
    }
    assert_eq!(rig.runs(), 5);
}

async fn a_body_over_the_limit_is_413_declared_or_chunked(target: Target) {
    let rig = target.plain().await;
    assert_eq!(rig.send(&of_length(2 * MIB)).await, "200");

    let open = async |headers: &str| {
        Raw::open(rig.server.address, target.route, &(signing(b"") + headers)).await
    };
    let mut declared = open(&format!("content-length: {}\r\n", 2 * MIB + 1)).await;
    assert_eq!(
        answer(&mut declared.reader).await,
        refusal(413, "body_too_large")
    );
    let endless = open(CHUNKED).await.feed(&[b' '; 65_536], Duration::ZERO);
    assert_eq!(endless.await, refusal(413, "body_too_large"));
    assert_eq!(rig.runs(), 1);
}

async fn a_body_that_trickles_or_stops_is_408(target: Target) {
    let builder = builder::<Limbo>().body_timeout(Duration::from_millis(300));
    let rig = target.with(builder, async |_, _| Ok(())).await;
    let open = async |headers: &str| {
        Raw::open(rig.server.address, target.route, &(signing(b"") + headers)).await
    };
    let trickle = open(CHUNKED).await.feed(b" ", Duration::from_millis(70));
    assert_eq!(trickle.await, refusal(408, "body_timeout"));
    let mut stopped = open("content-length: 100\r\n").await;
    assert_eq!(
        answer(&mut stopped.reader).await,
        refusal(408, "body_timeout")
    );
}

async fn nothing_is_inflated_and_no_content_type_is_needed(target: Target) {
    use std::io::Write;

    let (rig, body) = (target.plain::<Limbo>().await, sample().body());
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(&body).unwrap();
    let gzip = gzip.finish().unwrap();
    let post = async |route, signed: &[u8], sent: &[u8]| {
        let headers = signing(signed) + "content-encoding: gzip\r\n";
        Raw::post(rig.server.address, route, &headers, sent).await
    };
    assert_eq!(
        post(target.route, &body, &gzip).await,
        refusal(400, "bad_signature")
    );
    assert_eq!(
        post(target.route, &gzip, &gzip).await,
        refusal(400, "bad_payload")
    );
    assert_eq!(post(target.route, &body, &body).await, "200");

    let body = sample().body();
    assert_eq!(post("/bytes", &body, &body).await.as_bytes()[4..], body);
}

async fn a_header_that_a_proxy_split_into_lines_is_read_whole(target: Target) {
    let (rig, body) = (target.plain::<Limbo>().await, sample().body());
    let headers = signing(&body).replace(',', "\r\nlimbo-signature: ");
    assert_eq!(
        Raw::post(rig.server.address, target.route, &headers, &body).await,
        "200"
    );
}

async fn extractors_behind_the_layer_get_the_whole_body_up_to_our_limit(target: Target) {
    let rig = target
        .with(builder::<Limbo>().max_body(3 * MIB), async |_, _| Ok(()))
        .await;
    for length in [300, 256 * 1024, 300 * 1024, 2 * MIB, 3 * MIB] {
        let body = of_length(length).body();
        let headers = signing(&body) + "content-type: application/json\r\n";
        let echo = Raw::post(rig.server.address, target.route, &headers, &body).await;
        assert_eq!((&echo[..4], echo.len() - 4), ("200 ", length));
    }
}

async fn the_log_says_when_the_body_was_taken_earlier(target: Target) {
    let noted = || log().matches("an earlier extractor or middleware").count();
    let before = noted();
    assert_eq!(
        target.plain().await.send(&sample()).await,
        "400 bad_signature"
    );
    assert!(noted() > before);
}
