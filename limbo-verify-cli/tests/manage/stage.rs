//! A sandbox, and a receiver that follows a key file.

use std::process::Command;
use std::time::Duration;

use limbo_verify_sender::sandbox::Sandbox;
use limbo_verify_sender::{Sample, Vendor};
use tempfile::TempDir;
use tokio::runtime::Runtime;

use crate::harness::{Run, Server, cli, wait_until};

pub(crate) const LIMBO_KIND: &str = "delivery.created";
pub(crate) const LIMAI_KIND: &str = "DOCUMENT_EXTRACTED";

/// `words` start with the command and the provider. It runs in `folder`, which is also its
/// temporary folder, against the API at `base_url`.
pub(crate) fn manage(words: &str, base_url: &str, token: &str, folder: &TempDir) -> Command {
    let mut command = cli(words);
    if words.split(' ').nth(1) == Some("limai") {
        command.args(["--project", Sandbox::PROJECT]);
    }
    command
        .without_secrets()
        .args(["--base-url", base_url])
        .envs([("LIMBO_API_TOKEN", token), ("LIMAI_API_TOKEN", token)])
        .env("TMPDIR", folder.path())
        .current_dir(folder);
    command
}

pub(crate) struct Stage {
    pub(crate) sandbox: Sandbox,
    pub(crate) listener: Server,
    pub(crate) folder: TempDir,
    runtime: Runtime,
}

impl Stage {
    pub(crate) fn new() -> Self {
        let (runtime, folder) = (Runtime::new().unwrap(), tempfile::tempdir().unwrap());
        std::fs::write(folder.path().join("keys"), "stand-in\n").unwrap();
        let mut listen = cli("listen --addr 127.0.0.1:0 --secret-file keys");
        let sandbox = Sandbox::builder().deadline(Duration::from_secs(60)).start();
        Self {
            sandbox: runtime.block_on(sandbox).unwrap(),
            listener: Server::start(listen.without_secrets().current_dir(&folder)),
            folder,
            runtime,
        }
    }

    pub(crate) fn cli(&self, words: &str) -> Command {
        manage(
            words,
            &self.sandbox.base_url(),
            self.sandbox.token(),
            &self.folder,
        )
    }

    /// Creates an endpoint whose secret goes to `key_file`, and gives its id.
    pub(crate) fn create(&self, provider: &str, key_file: &str) -> String {
        let wants = match provider {
            "limbo" => LIMBO_KIND.to_owned(),
            _ => format!("{LIMAI_KIND} --deployments {}", Sandbox::DEPLOYMENT),
        };
        let url = self.listener.url(provider);
        let words = format!("endpoints {provider} create --url {url} --events {wants}");
        let created = self
            .cli(&words)
            .args(["--key-file", key_file])
            .run()
            .line(0);
        assert!(created.get("secret").is_none());
        created["id"].as_str().unwrap().to_owned()
    }

    /// Creates an endpoint that the listener receives for.
    pub(crate) fn set_up(&self, provider: &str) -> String {
        let id = self.create(provider, "keys");
        self.finish_rotation(provider, &id);
        id
    }

    pub(crate) fn finish_rotation(&self, provider: &str, id: &str) {
        let words =
            format!("endpoints {provider} finish-rotation {id} --secret-file keys --probes 1");
        self.cli(&words).run().lines(0);
    }

    /// Replaces the listener's keys, and waits until it has.
    pub(crate) fn replace_keys(&self, keys: &str) {
        std::fs::write(self.folder.path().join("keys"), keys).unwrap();
        let send = format!(
            "send limbo webhook.test --secret-file keys --to {}",
            self.listener.url("limbo")
        );
        wait_until("the keys are replaced", || {
            cli(&send).current_dir(&self.folder).run().status == Some(0)
        });
        assert_eq!(self.listener.next_line()["type"], "webhook.test");
    }

    pub(crate) fn read(&self, file: &str) -> String {
        std::fs::read_to_string(self.folder.path().join(file)).unwrap()
    }

    /// Emits `count` events, lets `hours` pass, and gives their ids.
    pub(crate) fn emit<P: Vendor>(&self, kind: &str, count: usize, hours: u64) -> Vec<String> {
        let emit = |_| {
            let sample = Sample::<P>::new(kind);
            assert_eq!(self.sandbox.emit(sample.clone()).unwrap(), 1);
            sample.id().to_owned()
        };
        let ids = (0..count).map(emit).collect();
        self.runtime
            .block_on(self.sandbox.advance(Duration::from_hours(hours)));
        ids
    }

    /// The ids of the next events that the listener handles.
    pub(crate) fn handled(&self, count: usize) -> Vec<String> {
        let id = |_| self.listener.next_line()["id"].as_str().unwrap().to_owned();
        (0..count).map(id).collect()
    }
}
