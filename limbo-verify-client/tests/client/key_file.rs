//! The steps of a rotation on the receiver's side.

use std::error::Error as _;
use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use limbo_verify::{Keys, Limbo, Provider, Secret, Timestamp, Verifier};
use limbo_verify_client::{Error, KeyFile, ReceiverUrl, Replicas};

use crate::mock::{Mock, reply};

fn secret(text: &str) -> Secret {
    Secret::new(text).unwrap()
}

#[test]
fn prepending_keeps_every_line_as_it_was_saved_and_can_be_repeated() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("keys");
    let saved = "\u{feff}# tills\r\nwhsec_b\r\nwhsec_a until 2031-01-01T00:00:00Z";
    fs::write(&path, saved).unwrap();
    let file = KeyFile::open(&path).unwrap();
    assert_eq!(fs::read_to_string(&path).unwrap(), saved);
    for _ in 0..2 {
        file.prepend(&secret("whsec_c")).unwrap();
    }
    assert_eq!(
        fs::read_to_string(&path).unwrap(),
        format!("whsec_c\n{saved}")
    );
    assert_eq!(Keys::from_file(&path).unwrap().secrets().len(), 3);
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
}

#[test]
fn a_file_that_could_not_take_a_secret_is_refused_on_opening() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name| folder.path().join(name);
    fs::write(path("quoted"), "whsec_a\n\"whsec_b\"\n").unwrap();
    fs::write(path("full"), format!("whsec_a\n#{}", "x".repeat(65_500))).unwrap();
    for (name, words) in [
        ("absent", ""),
        ("quoted", "line 2"),
        ("full", "64 KiB"),
        (".", "regular file"),
    ] {
        let error = KeyFile::open(path(name)).unwrap_err().to_string();
        assert!(
            error.contains(words) && !error.contains("whsec_"),
            "{error}"
        );
    }
    let error = KeyFile::open_or_new(path("no/such/folder")).unwrap_err();
    assert!(error.source().unwrap().is::<std::io::Error>());
    KeyFile::open_or_new(path("new")).unwrap();
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 2);
}

#[cfg(unix)]
#[test]
fn permissions_and_links_are_kept_and_a_new_file_is_private() {
    use std::os::unix::fs::{PermissionsExt, symlink};

    let folder = tempfile::tempdir().unwrap();
    let (path, link) = (folder.path().join("keys"), folder.path().join("link"));
    let mode = || fs::metadata(&path).unwrap().permissions().mode() & 0o777;
    KeyFile::open_or_new(&path)
        .unwrap()
        .prepend(&secret("whsec_a"))
        .unwrap();
    assert_eq!(mode(), 0o600);

    fs::set_permissions(&path, fs::Permissions::from_mode(0o440)).unwrap();
    symlink(&path, &link).unwrap();
    KeyFile::open(&link)
        .unwrap()
        .prepend(&secret("whsec_b"))
        .unwrap();
    assert!(link.is_symlink());
    assert_eq!(
        (mode(), &*fs::read_to_string(&path).unwrap()),
        (0o440, "whsec_b\nwhsec_a\n")
    );
}

#[cfg(unix)]
#[test]
fn writers_at_the_same_time_lose_no_secret() {
    let folder = tempfile::tempdir().unwrap();
    let path = &folder.path().join("keys");
    std::thread::scope(|scope| {
        for n in 0..8 {
            let secret = secret(&format!("whsec_{n}"));
            scope.spawn(move || {
                KeyFile::open_or_new(path)
                    .unwrap()
                    .prepend(&secret)
                    .unwrap()
            });
        }
    });
    assert_eq!(Keys::from_file(path).unwrap().secrets().len(), 8);
}

async fn wait_at(mock: &Mock, patience: Duration) -> Result<(), Error> {
    let replicas = Replicas::new([ReceiverUrl::new(&mock.origin)?])?;
    let replicas = replicas.in_a_row(3).patience(patience);
    replicas
        .wait_until_accepted::<Limbo>(&secret("whsec_new"))
        .await
}

#[tokio::test]
async fn one_stale_replica_behind_a_balancer_keeps_the_wait_going() {
    let mut codes = ["bad_payload", "bad_payload", "bad_signature"]
        .into_iter()
        .cycle()
        .take(6);
    let answer = move |_: &_| {
        let code = codes.next().unwrap_or("bad_payload");
        reply(400, format!(r#"{{"error":"{code}"}}"#))
    };
    let mock = Mock::new(answer).await;
    wait_at(&mock, Duration::from_secs(60)).await.unwrap();
    assert_eq!(mock.asked().len(), 9);
    assert_eq!(mock.last().headers["connection"], "close");
}

#[tokio::test]
async fn a_server_that_says_yes_to_anything_has_not_accepted_the_secret() {
    let error = wait_at(&Mock::always(200, "ok").await, Duration::ZERO)
        .await
        .unwrap_err();
    assert!(
        error
            .to_string()
            .contains("answered 200 (OK), which is not"),
        "{error}"
    );
    assert!(Replicas::new([]).is_err());
}

/// A receiver that reads its keys from `path` for each request.
async fn reading(path: PathBuf) -> Replicas {
    let mock = Mock::new(move |asked| {
        let verifier = Verifier::<Limbo>::new(Keys::from_file(&path).unwrap());
        let verified = verifier.verify(&asked.body, &Limbo::find_signature(&asked.headers));
        let code = verified.map_or_else(|refusal| refusal.code(), |_| "bad_payload");
        reply(400, format!(r#"{{"error":"{code}"}}"#))
    });
    let replicas = Replicas::new([ReceiverUrl::new(&mock.await.origin).unwrap()]);
    replicas.unwrap().in_a_row(2)
}

#[tokio::test]
async fn only_a_receiver_that_sees_changes_passes_and_the_file_ends_as_it_was() {
    for saved in ["whsec_a", "whsec_a\n", "\u{feff}whsec_a\r\n# a note"] {
        let folder = tempfile::tempdir().unwrap();
        let (path, mount) = (folder.path().join("keys"), folder.path().join("mount"));
        fs::write(&path, saved).unwrap();
        // Like a mount of one file, it stays with the inode.
        fs::hard_link(&path, &mount).unwrap();
        let file = KeyFile::open(&path).unwrap();

        let follows = reading(path.clone()).await;
        follows.check_key_file::<Limbo>(&file).await.unwrap();
        let mounted = reading(mount).await.patience(Duration::ZERO);
        let error = mounted.check_key_file::<Limbo>(&file).await.unwrap_err();
        assert!(matches!(error, Error::KeyFileNotFollowed { .. }), "{error}");
        assert_eq!(fs::read_to_string(&path).unwrap(), saved);
    }
}

#[tokio::test]
async fn the_trial_key_is_the_oldest_has_an_end_and_leaves_alone_when_dropped() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("keys");
    fs::write(&path, "whsec_a\n").unwrap();
    let (file, replicas) = (KeyFile::open(&path).unwrap(), reading(path.clone()).await);
    let mut check = Box::pin(replicas.check_key_file::<Limbo>(&file));
    assert!(futures_util::FutureExt::now_or_never(&mut check).is_none());

    let keys = Keys::from_file(&path).unwrap();
    assert_eq!(keys.newest().expose(), "whsec_a");
    assert!(keys.secrets()[1].end().unwrap() < Timestamp::now() + Duration::from_hours(2));
    fs::write(&path, fs::read_to_string(&path).unwrap() + "whsec_z\n").unwrap();
    drop(check);
    assert_eq!(fs::read_to_string(&path).unwrap(), "whsec_a\nwhsec_z\n");
}
