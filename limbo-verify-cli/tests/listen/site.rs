//! A folder to run `listen` in, and a quick way to deliver to it.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::time::Duration;

use limbo_verify::{Labyrinthe, LimAi, Limbo, Secret, Timestamp};
use limbo_verify_store::{Action, Filter, SqlInbox};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::{LIMBO_SECRET, Run, cli, wait_until, with_secrets};

pub(crate) const STORE: &str = "--store sqlite:events.db --name t";
pub(crate) const INBOX: &str = "--store sqlite:events.db --name t --inbox";
pub(crate) const FORWARD_SECRET: &str = "whsec_Zm9yd2FyZC1zZWNyZXQtZm9yLXRlc3RzLW9ubHk=";

pub(crate) struct Site(TempDir);

impl Site {
    pub(crate) fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub(crate) fn listen(&self, flags: &str) -> Command {
        let mut command = cli(&format!("listen --addr 127.0.0.1:0 {flags}"));
        command.current_dir(&self.0);
        command
    }

    /// `listen` with a shell script as its program.
    pub(crate) fn script(&self, flags: &str, script: &str) -> Command {
        let mut command = self.listen(&format!("{flags} -- sh -c"));
        command.arg(script);
        command
    }

    /// `command`, as the last arguments of `wrapper`.
    pub(crate) fn under(&self, wrapper: &[&str], command: &Command) -> Command {
        let mut wrapped = with_secrets(wrapper[0]);
        wrapped.args(&wrapper[1..]).arg(command.get_program());
        wrapped.args(command.get_args()).current_dir(&self.0);
        wrapped
    }

    pub(crate) fn inbox(&self, words: &str) -> Vec<Value> {
        let mut command = cli(&format!("inbox {words} {STORE}"));
        command.current_dir(&self.0).run().lines(0)
    }

    pub(crate) fn replay(&self, id: &str) {
        let mut filter = Filter::all();
        filter.id = Some(id.into());
        let replay = async |inbox: SqlInbox| inbox.apply(Action::Replay, &filter)?.finish().await;
        assert_eq!(self.with_inbox(replay).unwrap(), (1, 0));
    }

    pub(crate) fn with_inbox<T>(&self, call: impl AsyncFnOnce(SqlInbox) -> T) -> T {
        let url = format!("sqlite:{}", self.path("events.db").display());
        let runtime = tokio::runtime::Runtime::new().unwrap();
        runtime.block_on(async { call(SqlInbox::open(&url, "t").await.unwrap()).await })
    }

    /// The one unfinished event, once it has an error.
    pub(crate) fn failed_event(&self) -> Value {
        let mut event = Value::Null;
        wait_until("an event has failed", || {
            event = self.inbox("list").pop().unwrap();
            event["state"] == "waiting" && event["last_error"].is_string()
        });
        event
    }

    pub(crate) fn wait_until_all_are_done(&self) {
        wait_until("all events are done", || self.inbox("list").is_empty());
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub(crate) fn write(&self, name: &str, text: &str) {
        std::fs::write(self.path(name), text).unwrap();
    }
}

/// A process that is killed when dropped.
pub(crate) struct Killed(pub(crate) Child);

impl Drop for Killed {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// A fresh event in the envelope of `provider`.
pub(crate) fn event(provider: &str, id: &str, kind: &str, data: Value) -> Value {
    let now = Timestamp::now();
    match provider {
        "limbo" => json!({"id": id, "type": kind, "created_at": now, "data": data}),
        "labyrinthe" => {
            json!({"id": id, "event": kind, "timestamp": now.as_second(), "data": data})
        }
        _ => json!({"eventId": id, "eventType": kind, "timestamp": now, "data": data}),
    }
}

/// Delivers an event of a type that we do not know, and gives the answer's status.
pub(crate) fn deliver(address: &str, provider: &str, id: &str) -> u16 {
    post(address, provider, &event(provider, id, "a.b", json!({})))
}

/// The answer's status, or 0 if there was none.
pub(crate) fn post(address: &str, provider: &str, event: &Value) -> u16 {
    let body = event.to_string();
    let sign = |secret| Secret::new(secret).unwrap();
    let now = Timestamp::now().as_second();
    let (name, signature) = match provider {
        "limbo" => (
            "limbo-signature",
            limbo_verify::sign::<Limbo>(body.as_bytes(), &sign(LIMBO_SECRET), now),
        ),
        "labyrinthe" => (
            "x-signature",
            limbo_verify::sign::<Labyrinthe>(body.as_bytes(), &sign("labyrinthe-for-tests"), now),
        ),
        _ => (
            "x-webhook-signature",
            limbo_verify::sign::<LimAi>(body.as_bytes(), &sign("limai-for-tests"), now),
        ),
    };
    let head = format!("{name}: {signature}\r\n");
    request(address, &format!("POST /webhooks/{provider}"), &head, &body).0
}

pub(crate) fn get(address: &str, path: &str) -> (u16, String) {
    request(address, &format!("GET {path}"), "", "")
}

/// The status, or 0 if there was no answer, and the body.
pub(crate) fn request(address: &str, line: &str, headers: &str, body: &str) -> (u16, String) {
    let answer = || {
        let mut socket = TcpStream::connect(address).ok()?;
        socket
            .set_read_timeout(Some(Duration::from_secs(60)))
            .ok()?;
        let request = format!(
            "{line} HTTP/1.1\r\nhost: {address}\r\nconnection: close\r\ncontent-length: {}\r\n{headers}\r\n{body}",
            body.len()
        );
        socket.write_all(request.as_bytes()).ok()?;
        let mut answer = String::new();
        socket.read_to_string(&mut answer).ok()?;
        let (head, body) = answer.split_once("\r\n\r\n")?;
        Some((head.get(9..12)?.parse().ok()?, body.to_owned()))
    };
    answer().unwrap_or_default()
}
