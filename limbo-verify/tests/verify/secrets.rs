use std::process::Command;

use limbo_verify::{Clock, Keys, Limbo, Secret, SecretProblem, SetupError, Verified, Verifier};

use crate::{LIMBO_TEST, NOW, secret, signed, verifier};

fn texts(keys: &Keys) -> Vec<&str> {
    keys.secrets().iter().map(Secret::expose).collect()
}

pub(crate) fn from_file(content: impl AsRef<[u8]>) -> Result<Keys, SetupError> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, content).unwrap();
    Keys::from_file(&file)
}

pub(crate) fn problem(error: SetupError) -> SecretProblem {
    assert!(!error.to_string().contains("s3cr3t"));
    assert_eq!(format!("{error:?}"), error.to_string());
    match error {
        SetupError::Secret { problem, .. } => problem,
        other => panic!("{other}"),
    }
}

#[test]
fn a_secret_that_anyone_could_sign_with_is_refused() {
    for text in ["", " \r\n", "\0\0", "\u{feff}", "whsec_", " whsec_\n"] {
        assert_eq!(
            problem(Secret::new(text).unwrap_err()),
            SecretProblem::Empty,
            "{text:?}"
        );
    }
    assert_eq!(
        problem(Secret::new("whsec_\0").unwrap_err()),
        SecretProblem::NotText
    );
    assert_eq!(problem(Keys::new([]).unwrap_err()), SecretProblem::Empty);
}

#[test]
fn a_padded_secret_works_as_the_clean_one() {
    for text in [
        "whsec_abc\n",
        "\u{feff}whsec_abc\r\n",
        "\u{a0} whsec_abc\u{200b}\t",
    ] {
        assert_eq!(Secret::new(text).unwrap().expose(), "whsec_abc");
    }
}

#[test]
fn a_key_file_reads_the_same_however_it_was_saved() {
    for content in [
        "new\nold",
        "new\r\nold\r\n",
        "new\rold\r",
        "\u{feff}new\n\n  \n\told  \n\n",
        "\u{feff}# rotated in March\nnew\n #retired\nold\n",
    ] {
        assert_eq!(
            texts(&from_file(content).unwrap()),
            ["new", "old"],
            "{content:?}"
        );
    }
    assert_eq!(
        texts(&from_file("\"odd\nend'\nbase64==").unwrap()),
        ["\"odd", "end'", "base64=="]
    );
}

#[test]
fn a_key_file_may_give_end_dates() {
    for line in [
        "old until 2030-03-17T17:46:40Z",
        "old\tUNTIL  2030-03-17 18:46:40+01:00",
    ] {
        let keys = from_file(format!("new\n{line}\n")).unwrap();
        let ends: Vec<_> = keys.secrets().iter().map(Secret::end).collect();
        assert_eq!(
            (texts(&keys), ends),
            (vec!["new", "old"], vec![None, Some(crate::at(NOW))])
        );
    }
}

#[test]
fn a_bad_key_file_names_the_cause_and_not_the_secret() {
    let utf16 = |text: &str| {
        text.encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect::<Vec<_>>()
    };
    for (content, expected) in [
        (utf16("\u{feff}s3cr3t\r\n"), SecretProblem::NotText),
        (utf16("s3cr3t\r\n"), SecretProblem::NotText),
        ("\n# nothing yet\n".into(), SecretProblem::Empty),
        ("s3cr3t\nwhsec_\n".into(), SecretProblem::Empty),
        ("\"s3cr3t\"".into(), SecretProblem::Quoted),
        ("''".into(), SecretProblem::Quoted),
        (
            "export LIMBO_WEBHOOK_SECRET=s3cr3t".into(),
            SecretProblem::Assignment,
        ),
        (
            "LIMBO_WEBHOOK_SECRET_PREVIOUS=s3cr3t".into(),
            SecretProblem::Assignment,
        ),
        ("s3cr3t\ts3cr3t".into(), SecretProblem::SeveralWords),
        ("s3cr3t until March".into(), SecretProblem::BadEndDate),
        ("s3cr3t until".into(), SecretProblem::BadEndDate),
        (vec![b'a'; 64 * 1024 + 1], SecretProblem::TooLarge),
    ] {
        assert_eq!(problem(from_file(content).unwrap_err()), expected);
    }
    assert!(from_file(vec![b'a'; 64 * 1024]).is_ok());
    let error = from_file("good\n\n'bad'").unwrap_err().to_string();
    assert!(error.starts_with("line 3 of the key file"), "{error}");
    let error = Keys::from_file("no/such/file").unwrap_err().to_string();
    assert!(
        error.starts_with("cannot read the key file \"no/such/file\""),
        "{error}"
    );
}

#[test]
fn a_set_up_error_keeps_its_source() {
    use std::error::Error;
    use std::io::{self, ErrorKind};
    let kind = |error: SetupError| Some(error.source()?.downcast_ref::<io::Error>()?.kind());
    let unread = Keys::from_file("no/such/file").unwrap_err();
    assert_eq!(kind(unread), Some(ErrorKind::NotFound));
    let unusable = SetupError::Store(io::Error::from(ErrorKind::TimedOut).into());
    assert_eq!(kind(unusable), Some(ErrorKind::TimedOut));
}

/// Runs itself again for each case, since a process cannot safely change its own variables.
#[test]
fn keys_come_from_the_environment_or_the_variable_at_fault_is_named() {
    const NAME: &str = "LIMBO_WEBHOOK_SECRET";
    const PREVIOUS_IS_PLACEHOLDER: &str = "LIMBO_WEBHOOK_SECRET_PREVIOUS is a placeholder";
    if let Ok(expected) = std::env::var("EXPECTED") {
        let found = match Verifier::<Limbo>::from_env() {
            Ok(verifier) => format!("{:?}", texts(verifier.keys())),
            Err(error) => error.to_string(),
        };
        return assert!(found.starts_with(&expected), "{found}");
    }
    for (current, previous, expected) in [
        (Some("a\n"), None, r#"["a"]"#),
        (Some("a"), Some(""), r#"["a"]"#),
        (Some("a"), Some("\u{feff} b  c\r\n"), r#"["a", "b", "c"]"#),
        (None, Some("b"), "LIMBO_WEBHOOK_SECRET is not set"),
        (
            Some("${LIMBO_WEBHOOK_SECRET}"),
            None,
            "LIMBO_WEBHOOK_SECRET is a placeholder",
        ),
        (
            Some("{{ .Values.key }}"),
            None,
            "LIMBO_WEBHOOK_SECRET is a placeholder",
        ),
        (Some("a"), Some("$(OLD)"), PREVIOUS_IS_PLACEHOLDER),
        (Some("a"), Some("b null"), PREVIOUS_IS_PLACEHOLDER),
        (Some("a"), Some("b <no value> c"), PREVIOUS_IS_PLACEHOLDER),
        (Some("a"), Some("[object Object]"), PREVIOUS_IS_PLACEHOLDER),
        (
            Some("a"),
            Some("Error: no such item"),
            PREVIOUS_IS_PLACEHOLDER,
        ),
        (Some(""), None, "LIMBO_WEBHOOK_SECRET is empty"),
        (
            Some("a b"),
            None,
            "LIMBO_WEBHOOK_SECRET holds more than one word",
        ),
        (
            Some("a"),
            Some("whsec_"),
            "LIMBO_WEBHOOK_SECRET_PREVIOUS is empty",
        ),
        (
            Some("a"),
            Some("b , c"),
            "LIMBO_WEBHOOK_SECRET_PREVIOUS must hold only",
        ),
        (
            Some("a"),
            Some("b #old"),
            "LIMBO_WEBHOOK_SECRET_PREVIOUS must hold only",
        ),
        (
            Some("a"),
            Some("b until 2030"),
            "LIMBO_WEBHOOK_SECRET_PREVIOUS must hold only",
        ),
    ] {
        let output = Command::new(std::env::current_exe().unwrap())
            .arg("keys_come_from_the_environment")
            .env_clear()
            .env("EXPECTED", expected)
            .envs(current.map(|value| (NAME, value)))
            .envs(previous.map(|value| (format!("{NAME}_PREVIOUS"), value)))
            .output()
            .unwrap();
        let printed = String::from_utf8_lossy(&output.stdout);
        assert!(printed.contains("ok. 1 passed"), "{printed}");
    }
}

#[test]
fn nothing_prints_a_secret_or_an_expected_mac() {
    let (verifier, body) = (verifier::<Limbo>(), LIMBO_TEST.as_bytes());
    let header = signed::<Limbo>(body);
    let verified = verifier.verify(body, &header);
    let event = verified.clone().and_then(Verified::event);
    let refusal = verifier
        .verify(body, &format!("t={NOW},v1={}", "0".repeat(64)))
        .unwrap_err();
    let all = (
        secret(),
        verifier.keys(),
        &verifier,
        Clock::system(),
        verified,
        event,
        &refusal,
    );
    let printed = format!("{all:?} {all:#?} {refusal}");
    for shown in [
        "Secret(..)",
        "Clock(custom)",
        "Clock(system)",
        "evt_1",
        "BadSignature",
    ] {
        assert!(printed.contains(shown), "{printed}");
    }
    assert!(
        !printed.contains("only_for_tests") && !printed.contains(&header[20..40]),
        "{printed}"
    );
}

#[test]
fn a_secret_given_as_the_name_of_a_file_or_variable_is_not_quoted() {
    for name in ["whsec_s3cr3t", &format!("s3cr3t{}", "0".repeat(26))] {
        for error in [Keys::from_file(name), Keys::from_env(name)].map(Result::unwrap_err) {
            assert_eq!(problem(error), SecretProblem::NotAName);
        }
    }
    for name in ["A".repeat(31), "A_".repeat(20)] {
        assert_eq!(
            problem(Secret::from_env(&name).unwrap_err()),
            SecretProblem::Unset
        );
    }
}
