use limbo_verify::{Keys, sign};

use crate::*;

/// Which of these secrets the receiver accepts.
async fn accepted(receiver: &Receiver<Limbo>) -> Vec<&'static str> {
    let mut accepted = Vec::new();
    for name in ["one", "two", "tw"] {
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
    let keys = Keys::new(["two", "one"].map(|name| Secret::new(name).unwrap())).unwrap();
    receiver.clone().replace_keys(keys).unwrap();
    log::take();
    assert_eq!(accepted(&receiver).await, ["one", "two"]);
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
        (Some("two\none\n"), &["one", "two"][..], good),
        (Some(""), &["one", "two"], bad),
        (None, &["one", "two"], bad),
        (
            Some("two\none until 2031-01-01T00:00:00Z"),
            &["one", "two"],
            good,
        ),
        (Some("two\none until 2030-01-01T00:00:00Z"), &["two"], good),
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
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "one\n").unwrap();
    let receiver = Receiver::<Limbo>::with_key_file(file.path()).clock(clock());
    let receiver = receiver.start(MemoryStore::new()).await.unwrap();
    std::fs::write(&file, "tw").unwrap();
    tokio::time::sleep(Duration::from_millis(750)).await;
    assert_eq!(accepted(&receiver).await, ["one"]);
    std::fs::write(&file, "two\none\n").unwrap();
    sleep(1).await;
    assert_eq!(accepted(&receiver).await, ["one", "two"]);
}
