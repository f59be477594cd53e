use limbo_verify::{Keys, sign};

use crate::*;

const ONE: &str = "one";
const TWO: &str = "whsec_the_second_key";
const LONG: &str = "whsec_a_long_key_that_has_leaked";

/// Which of these secrets the receiver accepts.
async fn accepted(receiver: &Receiver<Limbo>) -> Vec<&'static str> {
    let mut accepted = Vec::new();
    for name in [ONE, TWO, &TWO[..3], &LONG[..20], LONG] {
        let header = sign::<Limbo>(body("a").as_bytes(), &Secret::new(name).unwrap(), NOW);
        if receiver
            .receive(body("a"), &header, succeed)
            .await
            .is_acknowledged()
        {
            accepted.push(name);
        }
    }
    accepted
}

#[tokio::test]
async fn replaced_keys_reach_every_clone_and_the_log_says_which_matched() {
    let receiver = receiver().await;
    let keys = Keys::new([TWO, ONE].map(|name| Secret::new(name).unwrap())).unwrap();
    receiver.clone().replace_keys(keys).unwrap();
    log::take();
    assert_eq!(accepted(&receiver).await, [ONE, TWO]);
    let log = log::take();
    assert!(
        log.contains("\"handled\" key=1") && log.contains("\"duplicate\" key=0"),
        "{log}"
    );
    assert_eq!(deliver(&receiver, "b").await, "bad_signature");
}

#[tokio::test(start_paused = true)]
async fn a_key_file_is_followed_and_a_bad_one_keeps_the_last_good_keys() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("keys");
    let start = || {
        Receiver::<Limbo>::with_key_file(&path)
            .clock(clock())
            .start(MemoryStore::new())
    };
    assert!(
        start()
            .await
            .unwrap_err()
            .to_string()
            .contains("cannot read the key file")
    );
    std::fs::write(&path, "one\n").unwrap();
    let receiver = start().await.unwrap();
    log::take();

    let (good, bad) = ("keys replaced", "keeping the last good keys");
    for (content, expected, logged) in [
        (Some("whsec_the_second_key\none\n"), &[ONE, TWO][..], good),
        (Some(""), &[ONE, TWO], bad),
        (None, &[ONE, TWO], bad),
        (
            Some("whsec_the_second_key\none until 2031-01-01T00:00:00Z"),
            &[ONE, TWO],
            good,
        ),
        (
            Some("whsec_the_second_key\none until 2030-01-01T00:00:00Z"),
            &[TWO],
            good,
        ),
    ] {
        content
            .map_or_else(
                || std::fs::remove_file(&path),
                |text| std::fs::write(&path, text),
            )
            .unwrap();
        sleep(5).await;
        assert_eq!(log::take().matches(logged).count(), 1, "{content:?}");
        assert_eq!(accepted(&receiver).await, expected, "{content:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_file_caught_half_written_is_not_used() {
    let (file, receiver) = following("one\n").await;
    std::fs::write(&file, &TWO[..3]).unwrap();
    log::take();
    sleep(5).await;
    assert!(log::take().contains("the file looks half-written"));
    assert_eq!(accepted(&receiver).await, [ONE]);
    std::fs::write(&file, "whsec_the_second_key\none\n").unwrap();
    sleep(2).await;
    assert_eq!(accepted(&receiver).await, [ONE, TWO]);
}

async fn following(content: &str) -> (tempfile::NamedTempFile, Receiver<Limbo>) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, content).unwrap();
    let receiver = Receiver::with_key_file(file.path()).clock(clock());
    (file, receiver.start(MemoryStore::new()).await.unwrap())
}

#[tokio::test(start_paused = true)]
async fn wherever_a_key_file_is_cut_no_ended_key_or_piece_of_one_works() {
    let whole = format!("{TWO}\n{LONG} until 2030-01-01T00:00:00Z\n{ONE}\n");
    let (file, followed) = following(&whole).await;
    let told = Receiver::builder(Verifier::new(Keys::from_file(&file).unwrap())).clock(clock());
    let told = told.start(MemoryStore::new()).await.unwrap();
    for length in 0..=whole.len() {
        std::fs::write(&file, &whole[..length]).unwrap();
        let _ = Keys::from_file(&file).and_then(|keys| told.replace_keys(keys));
        sleep(2).await;
        for receiver in [&followed, &told] {
            let accepted = accepted(receiver).await;
            assert!(
                accepted == [TWO] || accepted == [ONE, TWO],
                "{length}: {accepted:?}"
            );
        }
    }
    assert_eq!(accepted(&followed).await, [ONE, TWO]);
    assert_eq!(accepted(&told).await, [ONE, TWO]);
}

#[tokio::test]
async fn an_end_date_can_be_moved_until_it_has_passed() {
    let receiver = receiver().await;
    for (end, works) in [
        (Some(NOW + 1), true),
        (None, true),
        (Some(NOW - 1), false),
        (Some(NOW + 1), false),
        (None, false),
    ] {
        let mut key = Secret::new(ONE).unwrap();
        if let Some(end) = end {
            key = key.until(Timestamp::from_second(end).unwrap());
        }
        receiver.replace_keys(secret()).unwrap();
        receiver.replace_keys(key).unwrap();
        assert_eq!(accepted(&receiver).await == [ONE], works, "{end:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_line_cut_before_an_end_date_still_to_come_keeps_that_date() {
    use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
    static TIME: AtomicI64 = AtomicI64::new(0);
    for (rest, expected) in [(" ", &[TWO][..]), ("\n", &[ONE, TWO])] {
        TIME.store(NOW - 2, Relaxed);
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, format!("{TWO}\n{ONE} until 2030-03-17T17:46:39Z\n")).unwrap();
        let clock = Clock::from_fn(|| Timestamp::from_second(TIME.load(Relaxed)).unwrap());
        let receiver = Receiver::with_key_file(file.path()).clock(clock);
        let receiver = receiver.start(MemoryStore::new()).await.unwrap();
        std::fs::write(&file, format!("{TWO}\n{ONE}{rest}")).unwrap();
        sleep(2).await;
        TIME.store(NOW, Relaxed);
        assert_eq!(accepted(&receiver).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn keys_that_have_all_ended_are_refused_at_the_start_and_logged_later() {
    use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
    static TIME: AtomicI64 = AtomicI64::new(0);
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, format!("{ONE} until 2030-03-17T17:46:39Z\n")).unwrap();
    for is_followed in [true, false] {
        let start = || {
            let builder = match is_followed {
                true => Receiver::<Limbo>::with_key_file(file.path()),
                false => Receiver::builder(Verifier::new(Keys::from_file(&file).unwrap())),
            };
            let clock = Clock::from_fn(|| Timestamp::from_second(TIME.load(Relaxed)).unwrap());
            builder.clock(clock).start(MemoryStore::new())
        };
        TIME.store(NOW - 2, Relaxed);
        let receiver = start().await.unwrap();
        log::take();
        TIME.store(NOW, Relaxed);
        assert!(accepted(&receiver).await.is_empty());
        sleep(2).await;
        assert_eq!(log::take().matches("every key has ended").count(), 1);
        let error = start().await.unwrap_err().to_string();
        assert!(error.contains("only keys that have ended"), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_key_in_a_file_needs_16_characters() {
    let (file, receiver) = following("one\n").await;
    for (key, code) in [(&TWO[..15], "bad_signature"), (&LONG[..16], "handled")] {
        std::fs::write(&file, format!("{key}\n")).unwrap();
        sleep(10).await;
        let header = sign::<Limbo>(body("a").as_bytes(), &Secret::new(key).unwrap(), NOW);
        let outcome = receiver.receive(body("a"), &header, succeed).await;
        assert_eq!(outcome.code(), code);
    }
}
