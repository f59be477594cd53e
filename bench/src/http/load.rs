//! A server process on core 0, and load for it from core 1.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use limbo_verify::{Limbo, Secret, Timestamp};
use limbo_verify_sender::Sample;

use crate::bodies::secret;
use crate::process::child;

const CONNECTIONS: usize = 64;
const ID: &str = "evt_00000000-0000-0000-0000-000000000000";

pub fn pin_to(id: usize) {
    assert!(core_affinity::set_for_current(core_affinity::CoreId { id }));
}

pub struct Load {
    pub server: Child,
    connections: Vec<TcpStream>,
    secret: Secret,
    sent: u64,
}

pub struct Slice {
    pub per_second: f64,
    /// The share of the time that the server was on its core. Near 1, it is what was measured.
    pub busy: f64,
}

impl Load {
    pub fn start(framework: &str) -> Self {
        let mut server = child(&["serve", framework])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let address = BufReader::new(server.stdout.take().unwrap()).lines().next();
        let address = address.unwrap().unwrap();
        let connect = |_| {
            let stream = TcpStream::connect(&address).unwrap();
            stream.set_nodelay(true).unwrap();
            stream
                .set_read_timeout(Some(Duration::from_secs(10)))
                .unwrap();
            stream
        };
        let connections = (0..CONNECTIONS).map(connect).collect();
        Self {
            server,
            connections,
            secret: secret(),
            sent: 0,
        }
    }

    /// Keeps one request, each with a new id, on every connection for `time`. All must get 200.
    ///
    /// Blocking sockets in turn cost two system calls a request, which is less than any server.
    pub fn run(&mut self, route: &str, sample: &Sample<Limbo>, time: Duration) -> Slice {
        let body = String::from_utf8(sample.clone().with_id(ID).unwrap().body().into()).unwrap();
        let id_at = body.find(ID).unwrap() + 4;
        let now = Timestamp::now().as_second();
        let header = if route == "/peer" {
            "stripe-signature"
        } else {
            "limbo-signature"
        };
        let head = format!(
            "POST {route} HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\n\
             user-agent: Limbo-Webhooks/1.0\r\nlimbo-event-id: {ID}\r\ncontent-length: {}\r\n{header}: ",
            body.len(),
        );
        let blank = limbo_verify::sign::<Limbo>(b"", &self.secret, now);
        let mut request = format!("{head}{blank}\r\n\r\n{body}").into_bytes();
        let body_at = request.len() - body.len();

        let (start, first, on_core) = (Instant::now(), self.sent, self.on_core());
        for round in 0.. {
            let sending = start.elapsed() < time;
            for stream in &mut self.connections {
                if round > 0 {
                    read_200(stream);
                }
                if sending {
                    self.sent += 1;
                    let id = &mut request[body_at + id_at..][..16];
                    const_hex::encode_to_slice(self.sent.to_be_bytes(), id).unwrap();
                    // Signing a large body for a route that checks nothing would measure us.
                    if route != "/bare" {
                        let signature =
                            limbo_verify::sign::<Limbo>(&request[body_at..], &self.secret, now);
                        request[head.len()..][..blank.len()].copy_from_slice(signature.as_bytes());
                    }
                    stream.write_all(&request).unwrap();
                }
            }
            if !sending {
                break;
            }
        }
        let elapsed = start.elapsed().as_secs_f64();
        Slice {
            per_second: (self.sent - first) as f64 / elapsed,
            busy: (self.on_core() - on_core) / elapsed,
        }
    }

    /// Seconds that the server's threads have run.
    fn on_core(&self) -> f64 {
        let threads = std::fs::read_dir(format!("/proc/{}/task", self.server.id())).unwrap();
        let nanoseconds = threads.map(|thread| {
            let figures =
                std::fs::read_to_string(thread.unwrap().path().join("schedstat")).unwrap();
            figures.split(' ').next().unwrap().parse::<f64>().unwrap()
        });
        nanoseconds.sum::<f64>() / 1e9
    }
}

fn read_200(stream: &mut TcpStream) {
    let (mut answer, mut length) = ([0; 512], 0);
    while !answer[..length].ends_with(b"\r\n\r\n") {
        let more = stream.read(&mut answer[length..]).unwrap();
        length += more;
        assert!(
            more > 0 && answer.starts_with(b"HTTP/1.1 200"),
            "{}",
            answer[..length].escape_ascii()
        );
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        // Waiting closes the server's stdin, at which it exits.
        self.server.wait().unwrap();
    }
}
