//! PostgreSQL URLs, each tried by a receiver and by the real psql.

use std::path::Path;
use std::process::Stdio;

use limbo_verify_store::AnyStore;
use tokio::io::AsyncReadExt;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use crate::db::{Db, authority, variable};
use crate::fleet::{replica, run};

/// A database of its own, and a home folder that holds `other.pem`, an authority that signed nothing.
async fn database() -> Db {
    let mut db = Db::postgres().await;
    db.execute(&format!("CREATE DATABASE \"{}\"", db.name))
        .await;
    let server = variable("TEST_POSTGRES_URL");
    db.url = format!("{}/{}", server.rsplit_once('/').unwrap().0, db.name);
    let other = db.dir.path().join("other.pem");
    let make = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=other \
                -keyout /dev/null -out";
    let make: Vec<_> = make.split(' ').chain(other.to_str()).collect();
    run("openssl", &make).await;
    std::fs::copy(authority(), db.dir.path().join("ca.pem")).unwrap();
    std::fs::write(db.dir.path().join("empty.pem"), "").unwrap();
    db
}

/// Whether psql connects, and why a receiver does not. `variables` is `NAME=value …`.
async fn both(db: &mut Db, url: &str, variables: &str) -> (bool, Option<String>) {
    let plain = std::mem::replace(&mut db.url, url.into());
    let mut ours = replica(db, "once", 20_000);
    db.url = plain;
    let mut psql = Command::new(Path::new(&variable("TEST_SERVERS")).join("psql"));
    psql.args(["-Xw", "-c", "", url]);
    for command in [&mut psql, &mut ours] {
        let variables = variables.split(' ').filter_map(|pair| pair.split_once('='));
        command.env("HOME", db.dir.path()).envs(variables);
        command.current_dir(db.dir.path()).kill_on_drop(true);
    }
    let psql = psql.output().await.unwrap().status.success();
    let ours = ours.stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut ours = ours.spawn().unwrap();
    let mut lines = BufReader::new(ours.stdout.take().unwrap()).lines();
    if lines.next_line().await.unwrap().is_some() {
        return (psql, None);
    }
    let (mut errors, mut refusal) = (ours.stderr.take().unwrap(), String::new());
    errors.read_to_string(&mut refusal).await.unwrap();
    (psql, Some(refusal))
}

/// Each case is a query, variables, whether psql connects, and our refusal or "" for none.
async fn compare(db: &mut Db, cases: &[(&str, &str, bool, &str)]) {
    for &(query, variables, connects, cause) in cases {
        let url = format!("{}?{query}", db.url);
        let (psql, refusal) = both(db, &url, variables).await;
        assert_eq!(psql, connects, "psql with {query} {variables}");
        let as_expected = match &refusal {
            Some(refusal) => !cause.is_empty() && refusal.contains(cause),
            None => cause.is_empty(),
        };
        assert!(as_expected, "{query} {variables}: {refusal:?}");
    }
}

#[tokio::test]
#[ignore = "needs a server: run scripts/test"]
async fn the_certificate_is_checked_wherever_psql_checks_it() {
    crate::in_time(async {
    let mut db = database().await;
    #[rustfmt::skip]
    compare(&mut db, &[
        ("", "", true, ""),
        ("sslmode=require", "", true, ""),
        ("sslmode=require&sslrootcert=ca.pem", "", true, ""),
        ("sslmode=verify-ca&sslrootcert=ca.pem", "", true, ""),
        ("sslmode=verify-full&sslrootcert=ca.pem", "PGSSLROOTCERT=other.pem", true, ""),
        ("sslmode=disable&sslrootcert=other.pem", "", true, ""),
        ("sslmode=require&sslrootcert=other.pem", "", false, "UnknownIssuer"),
        ("ssl=true&sslrootcert=other.pem", "", false, "UnknownIssuer"),
        ("sslmode=require", "PGSSLROOTCERT=other.pem", false, "UnknownIssuer"),
        ("sslrootcert=other.pem", "PGSSLMODE=require", false, "UnknownIssuer"),
        ("sslmode=verify-full", "", false, "UnknownIssuer"),
        ("sslmode=verify-ca", "", false, "needs `sslrootcert`"),
        ("sslmode=require&sslrootcert=empty.pem", "", false, "no PEM certificate"),
        ("", "PGSSLMODE=verify_full", false, "sslmode must be"),
        // Here we are the stricter.
        ("sslrootcert=other.pem", "", true, "UnknownIssuer"),
        ("sslmode=require&sslrootcert=missing.pem", "", true, "the authority's file"),
        ("sslmode=verify-ca&sslrootcert=ca.pem&host=db.invalid&hostaddr=127.0.0.1", "", true, "not valid for name"),
    ]).await;

    let (home, folder) = (db.dir.path().to_owned(), db.dir.path().join(".postgresql"));
    std::fs::create_dir(&folder).unwrap();
    std::fs::copy(home.join("other.pem"), folder.join("root.crt")).unwrap();
    let refused = ("sslmode=require", "", false, "UnknownIssuer");
    compare(&mut db, &[refused, ("", "", true, "")]).await;
    std::fs::copy(home.join("ca.pem"), folder.join("root.crt")).unwrap();
    compare(&mut db, &[("sslmode=verify-full", "", true, "")]).await;
    std::fs::write(folder.join("root.crl"), "").unwrap();
    compare(&mut db, &[("sslmode=verify-full", "", true, "root.crl")]).await;
}).await;
}

#[tokio::test]
#[ignore = "needs a server: run scripts/test"]
async fn a_demand_that_we_cannot_meet_is_refused_by_name() {
    crate::in_time(async {
        #[rustfmt::skip]
    compare(&mut database().await, &[
        ("connect_timeout=30&target_session_attrs=any&channel_binding=prefer", "", true, ""),
        ("options=-c%20search_path%3Dpublic&fallback_application_name=a+b", "", true, ""),
        ("channel_binding=require", "", false, "`channel_binding`"),
        ("", "PGCHANNELBINDING=require", false, "`PGCHANNELBINDING`"),
        ("target_session_attrs=standby", "", false, "`target_session_attrs`"),
        ("gssencmode=require", "", false, "`gssencmode`"),
        ("", "PGSERVICE=other", false, "`PGSERVICE`"),
        ("sslmod=require", "", false, "number 1 is unknown"),
        ("sslmode=", "", false, "has no value"),
        ("sslcrl=empty.pem", "", true, "`sslcrl`"),
        ("host=127.0.0.1,127.0.0.1", "", true, "several hosts"),
        ("options=-cwork_mem%3D1MB", "PGOPTIONS=-crole=x", true, "keep one"),
    ]).await;
    })
    .await;
}

#[tokio::test]
#[ignore = "needs a server: run scripts/test"]
async fn a_password_is_read_as_psql_reads_it() {
    crate::in_time(async {
        let mut db = database().await;
        let (role, place) = (
            db.name.clone(),
            db.url.rsplit('@').next().unwrap().to_owned(),
        );
        let create = format!("CREATE ROLE \"{role}\" LOGIN SUPERUSER PASSWORD 'a+b#c?d%:é'");
        db.execute(&create).await;
        let pgpass = db.dir.path().join("pgpass");
        std::fs::write(&pgpass, format!("*:*:{role}:{role}:a+b#c?d%\\:é\n")).unwrap();
        run("chmod", &["600", pgpass.to_str().unwrap()]).await;
        for (url, variables) in [
            (format!("postgres://{role}:a+b#c?d%25:é@{place}"), ""),
            (
                format!("postgresql://{place}?user={role}&password=a+b#c?d%25:%C3%A9"),
                "",
            ),
            (
                format!("postgres://{role}@{place}"),
                "PGPASSWORD=a+b#c?d%:é",
            ),
            (format!("postgres://{role}@{place}"), "PGPASSFILE=pgpass"),
        ] {
            assert_eq!(both(&mut db, &url, variables).await, (true, None), "{url}");
        }

        let url = format!("postgres://{role}@{place}");
        for line in ["hunter", "*:*:me:hunter", r"*:*:*:me\:hunter"] {
            std::fs::write(&pgpass, format!("# mine\r\n\r\n{line}\r\n")).unwrap();
            let (psql, refusal) = both(&mut db, &url, "PGPASSFILE=pgpass").await;
            let refusal = refusal.unwrap();
            assert!(
                !psql && refusal.contains("line 3 of") && !refusal.contains("hunter"),
                "{refusal}"
            );
        }
    })
    .await;
}

#[tokio::test]
async fn no_refusal_holds_any_part_of_a_password() {
    crate::in_time(async {
        for (url, cause) in [
            ("postgres://me:hunter@2hunter@127.0.0.1:1/x", "%40"),
            ("postgres://me:1/hunter@127.0.0.1:1/x", "%2F"),
            ("postgres://me:hunter%zz@127.0.0.1:1/x", "%25"),
            ("postgres://me:hunter%00@127.0.0.1:1/x", "%25"),
            ("postgres://127.0.0.1:1/x?password=a&hunter=2", "unknown"),
            ("postgres://127.0.0.1:1/x?sslpassword=hunter", "sslpassword"),
            ("postgres://127.0.0.1:1/x?sslmode=hunter", "sslmode"),
            ("postgres://127.0.0.1:hunter/x", "port"),
            ("postgres:hunter", "must begin"),
        ] {
            let refusal = AnyStore::connect(url, "billing").await.unwrap_err();
            let text = refusal.to_string();
            assert!(text.contains(cause) && !text.contains("hunter"), "{text}");
        }
    })
    .await;
}
