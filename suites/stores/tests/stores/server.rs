//! Servers that a test may freeze and kill.

use std::path::PathBuf;
use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use crate::events::until;
use crate::fleet::run;

/// A server for one test alone. It is removed when its holder's input closes.
pub(crate) struct Server {
    _holder: Child,
    pub(crate) name: &'static str,
    pub(crate) dir: PathBuf,
    pub(crate) url: String,
}

impl Server {
    pub(crate) async fn new(name: &'static str) -> Self {
        let variable = format!("TEST_{}_URL", name.to_uppercase());
        Self::hold(name, &variable, &[("SERVERS", name)]).await
    }

    /// A Redis cluster. `name` is the node that the other methods act on, at first the URL's.
    pub(crate) async fn cluster() -> Self {
        let timeout = if crate::full_size() { "15000" } else { "3000" };
        let settings = [("SERVERS", "cluster"), ("NODE_TIMEOUT_MS", timeout)];
        Self::hold("node1", "TEST_REDIS_CLUSTER_URL", &settings).await
    }

    async fn hold(name: &'static str, variable: &str, settings: &[(&str, &str)]) -> Self {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/with-servers");
        let hold = format!("echo $TEST_SERVERS \"${variable}\"; cat");
        let mut holder = Command::new(script);
        holder
            .args(["sh", "-c", &hold])
            .envs(settings.iter().copied());
        let mut holder = holder
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(holder.stdout.take().unwrap()).lines();
        let line = lines.next_line().await.unwrap().unwrap();
        let (dir, url) = line.split_once(' ').unwrap();
        Self {
            _holder: holder,
            name,
            dir: dir.into(),
            url: url.into(),
        }
    }

    fn pid(&self) -> Option<String> {
        let file = std::fs::read_to_string(self.dir.join(format!("{}.pid", self.name)));
        Some(file.ok()?.lines().next()?.to_owned())
    }

    /// Runs `command PID` on the server and then on its children, any of which may have ended.
    pub(crate) async fn each_process(&self, command: &str) {
        let Some(pid) = self.pid() else { return };
        let children = format!("$(cat /proc/{pid}/task/{pid}/children)");
        let each = format!("{command} {pid}; for p in {children}; do {command} $p; done; true");
        run("sh", &["-c", &each]).await;
    }

    /// Stops it as a crash would.
    pub(crate) async fn crash(&self) {
        let signal = if self.name == "postgres" {
            "QUIT"
        } else {
            "KILL"
        };
        self.each_process(&format!("kill -{signal}")).await;
    }

    pub(crate) async fn start(&self) {
        let start = self.dir.join(format!("{}.start", self.name));
        until("the server starts", async || {
            let mut start = Command::new(&start);
            start.stdout(Stdio::null()).stderr(Stdio::null());
            start.status().await.unwrap().success()
        })
        .await;
    }
}
