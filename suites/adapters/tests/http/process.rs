//! A receiver in a process of its own, with default settings and a cap on its memory.

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::process::{Child, Command, Stdio};
use std::time::Instant;

use futures_util::future::join_all;
use limbo_verify_sender::HangUp;

use crate::raw::{CHUNKED, Raw, answer, refusal, signing};
use crate::*;

on_both!(["/once", "/layer"]: sigterm_lets_a_handler_finish_though_its_client_is_gone);

on_both!(["both"]: genuine_deliveries_are_answered_through_every_kind_of_flood);

struct Process {
    child: Child,
    address: SocketAddr,
    lines: Arc<Mutex<Vec<String>>>,
}

impl Process {
    fn start(framework: Framework) -> Self {
        let mut child = Command::new(env!("CARGO_BIN_EXE_capped_server"))
            .args([&format!("{framework:?}").to_lowercase(), SECRET])
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut output = BufReader::new(child.stdout.take().unwrap())
            .lines()
            .map(Result::unwrap);
        let address = output.next().unwrap().parse().unwrap();
        let lines = Arc::<Mutex<Vec<_>>>::default();
        let shared = Arc::clone(&lines);
        std::thread::spawn(move || output.for_each(|line| shared.lock().unwrap().push(line)));
        Self {
            child,
            address,
            lines,
        }
    }

    fn sender(&self, route: &str) -> Sender<Limbo> {
        Sender::new(&format!("http://{}{route}", self.address), secret()).unwrap()
    }

    fn printed(&self, start: &str) -> usize {
        self.lines
            .lock()
            .unwrap()
            .iter()
            .filter(|line| line.starts_with(start))
            .count()
    }

    /// The most memory that it has had resident, in MiB.
    fn peak(&self) -> usize {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        let line = status
            .lines()
            .find_map(|line| line.strip_prefix("VmHWM:"))
            .unwrap();
        line.trim_end_matches("kB").trim().parse::<usize>().unwrap() / 1024
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

async fn sigterm_lets_a_handler_finish_though_its_client_is_gone(target: Target) {
    let mut process = Process::start(target.framework);
    let (sender, slow) = (
        process.sender(target.route),
        sample().with_id("slow").unwrap(),
    );
    while process.printed("start slow") == 0 {
        sender
            .hang_up(&slow, Duration::from_millis(100), HangUp::Reset)
            .await;
    }
    let kill = format!("kill -TERM {}", process.child.id());
    assert!(
        Command::new("sh")
            .args(["-c", &kill])
            .status()
            .unwrap()
            .success()
    );
    until(|| process.child.try_wait().unwrap().is_some()).await;
    assert!(process.child.wait().unwrap().success());
    until(|| process.printed("done slow") == 1).await;
}

/// Sends `count` requests at once to a new server, half through the extractor and half through the
/// layer, and genuine deliveries all the while. Gives the server's peak memory.
async fn flood(
    framework: Framework,
    name: &str,
    count: usize,
    expected: &[&str],
    request: impl AsyncFn(SocketAddr, &'static str) -> String,
) -> usize {
    let process = Process::start(framework);
    let (start, over) = (Instant::now(), std::cell::Cell::new(false));
    let bad = async {
        let requests = (0..count).map(|n| request(process.address, ["/once", "/layer"][n % 2]));
        let answers = tokio::time::timeout(Duration::from_secs(120), join_all(requests)).await;
        over.set(true);
        answers.unwrap()
    };
    let genuine = async {
        let sender = process.sender("/once").deadline(Duration::from_secs(60));
        let mut times = Vec::new();
        while !over.get() {
            let attempt = sender.send(&sample()).await;
            assert_eq!(verdict(&attempt), "200", "{name}");
            times.push(attempt.elapsed);
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        times
    };
    let (times, answers) = tokio::join!(biased; genuine, bad);

    for answer in &answers {
        assert!(expected.contains(&&**answer), "{name}: {answer}");
    }
    let accepted = answers.iter().filter(|answer| *answer == "200").count();
    until(|| process.printed("done") == times.len() + accepted).await;
    assert_eq!(process.printed("claim"), times.len() + accepted, "{name}");
    println!(
        "{framework:?}, {name}: peak {} MiB, over in {:.1?}, slowest of {} genuine {:.0?}",
        process.peak(),
        start.elapsed(),
        times.len(),
        times.iter().max().unwrap(),
    );
    process.peak()
}

async fn genuine_deliveries_are_answered_through_every_kind_of_flood(target: Target) {
    // One framework at a time, to stay within the limit on open files.
    static TURN: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
    let _turn = TURN.lock().await;
    rlimit::increase_nofile_limit(8192).unwrap();
    let framework = target.framework;
    let (late, large) = (refusal(408, "body_timeout"), refusal(413, "body_too_large"));
    let forged = refusal(400, "bad_signature");
    let chunked = signing(b"") + CHUNKED;
    // A server that closes on unread bytes sends a reset, which can overtake its answer.
    let closed = "closed";

    let slow = async |address, route| {
        Raw::open(address, route, &chunked)
            .await
            .feed(b" ", Duration::from_millis(1500))
            .await
    };
    assert!(flood(framework, "1,000 slow bodies", 1000, &[&late, closed], slow).await < 128);

    let false_length = async |address, route| {
        let mut raw = Raw::open(
            address,
            route,
            &(signing(b"") + "content-length: 2097152\r\n"),
        )
        .await;
        answer(&mut raw.reader).await
    };
    assert!(
        flood(
            framework,
            "1,000 false lengths of 2 MiB",
            1000,
            &[&late],
            false_length
        )
        .await
            < 128
    );

    let endless = async |address, route| {
        Raw::open(address, route, &chunked)
            .await
            .feed(&[b' '; 65_536], Duration::ZERO)
            .await
    };
    assert!(
        flood(
            framework,
            "1,000 endless bodies",
            1000,
            &[&large, &late, closed],
            endless
        )
        .await
            < 1200
    );

    // 1,500 fit in the head that actix takes; past their own limits both frameworks answer 431.
    for (parts, expected) in [(1500, &[&*forged][..]), (5000, &[&*forged, "431", closed])] {
        let header = format!(
            "limbo-signature: t=1{}\r\n",
            format!(",v1={}", "0".repeat(64)).repeat(parts)
        );
        let many =
            async |address, route| Raw::post(address, route, &header, &[b' '; 100_000]).await;
        assert!(
            flood(
                framework,
                &format!("50 headers of {parts} v1"),
                50,
                expected,
                many
            )
            .await
                < 128
        );
    }

    let deep = "[".repeat(100_000) + &"]".repeat(100_000);
    let nested = async |address, route| {
        let body =
            String::from_utf8(sample().set("data.added", "DEEP").unwrap().body().into()).unwrap();
        let body = body.replace("\"DEEP\"", &deep).into_bytes();
        Raw::post(address, route, &signing(&body), &body).await
    };
    assert!(
        flood(
            framework,
            "50 signed bodies nested 100,000 deep",
            50,
            &["200"],
            nested
        )
        .await
            < 128
    );

    let body = sample().body();
    let forgeries = async |address, route| {
        for _ in 0..99 {
            assert_eq!(
                Raw::post(address, route, &signing(b""), &body).await,
                forged
            );
        }
        Raw::post(address, route, &signing(b""), &body).await
    };
    assert!(flood(framework, "10,000 forgeries", 100, &[&forged], forgeries).await < 128);
}
