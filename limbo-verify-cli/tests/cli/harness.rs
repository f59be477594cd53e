use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use serde_json::Value;

pub(crate) const PROVIDERS: [&str; 3] = ["limbo", "labyrinthe", "limai"];
pub(crate) const LIMBO_SECRET: &str = "whsec_limbo-for-tests";
const PATIENCE: Duration = Duration::from_secs(60);

/// `program` with a secret for each provider, and nothing else of our environment but the path.
pub(crate) fn with_secrets(program: &str) -> Command {
    let mut command = Command::new(program);
    command
        .env_clear()
        .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
        .env("LIMBO_WEBHOOK_SECRET", LIMBO_SECRET)
        .env("LABYRINTHE_WEBHOOK_SECRET", "labyrinthe-for-tests")
        .env("LIMAI_WEBHOOK_SECRET", "limai-for-tests")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    command
}

/// Our command, with `words` split at spaces as its arguments.
pub(crate) fn cli(words: &str) -> Command {
    let mut command = with_secrets(env!("CARGO_BIN_EXE_limbo-verify"));
    command.args(words.split_whitespace());
    command
}

#[derive(Debug)]
pub(crate) struct Ran {
    pub(crate) status: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

pub(crate) trait Run {
    fn feed(&mut self, stdin: impl AsRef<[u8]>) -> Ran;

    fn run(&mut self) -> Ran {
        self.feed("")
    }

    fn without_secrets(&mut self) -> &mut Self;
}

impl Run for Command {
    fn feed(&mut self, stdin: impl AsRef<[u8]>) -> Ran {
        let mut child = self.spawn().unwrap();
        // A command that fails early does not read it.
        let _ = child.stdin.take().unwrap().write_all(stdin.as_ref());
        let output = child.wait_with_output().unwrap();
        Ran {
            status: output.status.code(),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }

    fn without_secrets(&mut self) -> &mut Self {
        for provider in PROVIDERS {
            self.env_remove(format!("{}_WEBHOOK_SECRET", provider.to_uppercase()));
        }
        self
    }
}

impl Ran {
    /// The lines of stdout, after checking the exit status.
    #[track_caller]
    pub(crate) fn lines(&self, status: i32) -> Vec<Value> {
        assert_eq!(self.status, Some(status), "{self:?}");
        let lines = self.stdout.lines();
        lines
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    #[track_caller]
    pub(crate) fn line(&self, status: i32) -> Value {
        let mut lines = self.lines(status);
        assert_eq!(lines.len(), 1, "{self:?}");
        lines.remove(0)
    }

    #[track_caller]
    pub(crate) fn assert_setup_error(&self, words: &str) {
        assert_eq!((self.status, &*self.stdout), (Some(2), ""), "{self:?}");
        assert_eq!(self.stderr.lines().count(), 1, "{self:?}");
        assert!(self.stderr.contains(words), "{self:?}");
    }
}

/// A process that has said `listening on <address>`. It is killed when dropped.
pub(crate) struct Server {
    pub(crate) child: Child,
    pub(crate) address: String,
    stdout: Option<mpsc::Receiver<String>>,
    stderr: mpsc::Receiver<String>,
}

fn lines_of(pipe: impl Read + Send + 'static) -> mpsc::Receiver<String> {
    let (sender, lines) = mpsc::channel();
    std::thread::spawn(move || {
        let mut lines = BufReader::new(pipe).lines().map_while(Result::ok);
        lines.try_for_each(|line| sender.send(line))
    });
    lines
}

impl Server {
    pub(crate) fn start(command: &mut Command) -> Self {
        let mut child = command.spawn().unwrap();
        let mut server = Self {
            stdout: child.stdout.take().map(lines_of),
            stderr: lines_of(child.stderr.take().unwrap()),
            address: String::new(),
            child,
        };
        let line = server.hears("listening on ");
        server.address = line.rsplit([' ', '/']).next().unwrap().to_owned();
        server
    }

    pub(crate) fn url(&self, provider: &str) -> String {
        format!("http://{}/webhooks/{provider}", self.address)
    }

    /// `send`, aimed at this server. `words` start with the provider.
    pub(crate) fn send(&self, words: &str) -> Command {
        let provider = words.split(' ').next().unwrap();
        cli(&format!("send {words} --to {}", self.url(provider)))
    }

    /// Skips to the next line of stderr that holds `words`.
    #[track_caller]
    pub(crate) fn hears(&self, words: &str) -> String {
        let mut skipped = Vec::new();
        while let Ok(line) = self.stderr.recv_timeout(PATIENCE) {
            if line.contains(words) {
                return line;
            }
            skipped.push(line);
        }
        panic!("no {words:?} in {skipped:#?}");
    }

    /// Waits until no process has its stderr open: not it, its programs, or theirs.
    #[track_caller]
    pub(crate) fn hears_the_end(&self) {
        let ended =
            std::iter::repeat_with(|| self.stderr.recv_timeout(PATIENCE)).find_map(Result::err);
        assert_eq!(ended, Some(mpsc::RecvTimeoutError::Disconnected));
    }

    #[track_caller]
    pub(crate) fn next_line(&self) -> Value {
        let line = self.stdout.as_ref().unwrap().recv_timeout(PATIENCE);
        serde_json::from_str(&line.unwrap()).unwrap()
    }

    #[cfg(unix)]
    pub(crate) fn signal(&self, signal: rustix::process::Signal) {
        let pid = rustix::process::Pid::from_child(&self.child);
        rustix::process::kill_process(pid, signal).unwrap();
    }

    /// Waits for it to end, and gives its status and the rest of its stdout.
    pub(crate) fn end(mut self) -> (Option<i32>, Vec<String>) {
        wait_until("the server ends", || {
            self.child.try_wait().unwrap().is_some()
        });
        let rest = self.stdout.take().into_iter().flatten().collect();
        (self.child.wait().unwrap().code(), rest)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[track_caller]
pub(crate) fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < PATIENCE, "timed out before {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// A pipe whose reader has gone.
pub(crate) fn closed_pipe() -> std::io::PipeWriter {
    std::io::pipe().unwrap().1
}

/// Serves `routes` on a free port until the tests end, and gives its URL.
pub(crate) fn serve(routes: axum::Router) -> String {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    let listener = runtime
        .block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))
        .unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    std::thread::spawn(move || runtime.block_on(async { axum::serve(listener, routes).await }));
    url
}

/// The URL of a port that is ours while the socket lives, and on which nothing listens.
pub(crate) fn dead_port() -> (tokio::net::TcpSocket, String) {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let url = format!("http://{}/", socket.local_addr().unwrap());
    (socket, url)
}
