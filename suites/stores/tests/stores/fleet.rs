//! Receivers as real processes, behind what a load balancer would do.

use std::process::Stdio;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use limbo_verify::Labyrinthe;
use limbo_verify_sender::{Attempt, Sample, Sender, Vendor};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use crate::db::Db;
use crate::events::{SECRET, ms, sample, secret};

pub(crate) struct Process {
    pub(crate) child: Child,
    pub(crate) address: String,
}

impl Process {
    /// `None` if it ends before it listens.
    pub(crate) async fn try_start(command: &mut Command) -> Option<Self> {
        let command = command.stdout(Stdio::piped()).kill_on_drop(true);
        let mut child = command.spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let line = lines.next_line().await.unwrap()?;
        let address = line.strip_prefix("listening on ")?.to_owned();
        Some(Self { child, address })
    }

    pub(crate) async fn start(command: &mut Command) -> Self {
        Self::try_start(command).await.expect("it did not start")
    }

    pub(crate) fn pid(&self) -> String {
        self.child.id().unwrap().to_string()
    }

    pub(crate) fn url(&self) -> String {
        format!("http://{}/", self.address)
    }

    pub(crate) fn sender(&self) -> Sender<Labyrinthe> {
        Sender::new(&self.url(), secret()).unwrap()
    }
}

/// The command for the `replica` program. It sees a file-size limit as an error, not a signal.
pub(crate) fn replica(db: &Db, mode: &str, lease_ms: u64) -> Command {
    let mut command = Command::new("sh");
    command
        .args(["-c", r#"trap "" XFSZ; exec "$@""#, "sh"])
        .args([env!("CARGO_BIN_EXE_replica"), mode, &db.url, &db.name])
        .arg(lease_ms.to_string())
        .arg(db.dir.path().join("log"))
        .env("LABYRINTHE_WEBHOOK_SECRET", SECRET);
    command
}

/// The ids that replicas have logged after `word`, sorted.
pub(crate) fn logged(db: &Db, word: &str) -> Vec<String> {
    let log = std::fs::read_to_string(db.dir.path().join("log")).unwrap();
    let lines = log.lines().filter_map(|line| line.split_once(' '));
    let mut ids: Vec<_> = lines
        .filter(|l| l.0 == word)
        .map(|l| l.1.to_owned())
        .collect();
    ids.sort();
    ids
}

pub(crate) async fn run(program: &str, arguments: &[&str]) {
    let output = Command::new(program)
        .args(arguments)
        .output()
        .await
        .unwrap();
    assert!(output.status.success(), "{program}: {output:?}");
}

/// Spreads attempts over the processes that are up.
pub(crate) struct Balancer<P> {
    senders: Mutex<Vec<Option<Arc<Sender<P>>>>>,
    turn: AtomicUsize,
}

impl<P: Vendor> Balancer<P> {
    pub(crate) fn new(places: usize) -> Self {
        Self {
            senders: Mutex::new(vec![None; places]),
            turn: AtomicUsize::new(0),
        }
    }

    pub(crate) fn set(&self, place: usize, sender: Option<Sender<P>>) {
        self.senders.lock().unwrap()[place] = sender.map(Arc::new);
    }

    pub(crate) async fn send(&self, sample: &Sample<P>) -> Attempt {
        for _ in 0..24_000 {
            let places = self.senders.lock().unwrap().clone();
            let up: Vec<_> = places.into_iter().flatten().collect();
            match self.turn.fetch_add(1, SeqCst).checked_rem(up.len()) {
                Some(place) => return up[place].send(sample).await,
                None => tokio::time::sleep(ms(5)).await,
            }
        }
        panic!("no process came up");
    }

    /// Retries until a 2xx, and gives the number of attempts.
    pub(crate) async fn deliver(&self, sample: &Sample<P>) -> usize {
        for attempts in 1..2400 {
            if self.send(sample).await.is_acknowledged() {
                return attempts;
            }
            tokio::time::sleep(ms(50)).await;
        }
        panic!("{} was never acknowledged", sample.id());
    }
}

pub(crate) fn new_sample() -> Sample<Labyrinthe> {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    sample(&format!("event-{}", NEXT.fetch_add(1, SeqCst)))
}

/// Panics unless each acknowledged id is among the sorted `effects`, and none of those repeats.
pub(crate) fn assert_once_each(acknowledged: &[String], effects: &[String]) {
    let lost = acknowledged
        .iter()
        .filter(|id| effects.binary_search(id).is_err());
    let repeated = effects.windows(2).filter(|pair| pair[0] == pair[1]);
    assert_eq!((lost.count(), repeated.count()), (0, 0), "lost, repeated");
    assert!(!acknowledged.is_empty());
}
