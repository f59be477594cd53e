use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit, setrlimit};

use crate::harness::{Server, cli, wait_until};
use crate::site::{INBOX, Site, deliver, get};
use crate::size;

/// What a client may send before it falls silent.
const OPENINGS: [&str; 4] = [
    "",
    "POST /webhooks/limbo HTTP/1.1\r\nhost: a\r\n",
    "POST /webhooks/limai HTTP/1.1\r\nx-webhook-signature: a\r\ncontent-length: 9\r\n\r\n{",
    "GET /webhooks/limbo HTTP/1.1\r\n\r\n",
];

fn open(server: &Server, opening: &str) -> TcpStream {
    let mut socket = TcpStream::connect(&server.address).unwrap();
    socket.write_all(opening.as_bytes()).unwrap();
    socket
}

#[test]
fn more_idle_connections_than_descriptors_block_no_delivery_and_no_program() {
    let ours = getrlimit(Resource::Nofile);
    setrlimit(
        Resource::Nofile,
        Rlimit {
            current: ours.maximum,
            ..ours
        },
    )
    .unwrap();
    let (limit, connections) = size((200, 230), (1024, 1050));
    for opening in OPENINGS {
        let site = Site::new();
        let listen = site.script(&format!("{INBOX} --jobs 4"), "echo ran >> runs");
        let limited = format!("ulimit -n {limit}; exec \"$@\"");
        let server = Server::start(&mut site.under(&["sh", "-c", &limited, "sh"], &listen));
        let idle: Vec<_> = (0..connections).map(|_| open(&server, opening)).collect();
        for id in 0..12 {
            assert_eq!(deliver(&server.address, "limbo", &id.to_string()), 200);
        }
        for _ in 0..12 {
            let attempt = server.hears("inbox attempt");
            assert!(
                attempt.contains("attempt=1") && attempt.contains("handled"),
                "{attempt}"
            );
        }
        assert_eq!(site.read("runs"), "ran\n".repeat(12));
        drop(idle);
    }
}

#[test]
fn idle_connections_do_not_displace_a_delivery_that_is_being_handled() {
    let site = Site::new();
    let script = "echo started; timeout 60 sh -c 'until [ -e go ]; do sleep 0.05; done'";
    let listen = site.script("--store memory", script);
    let limited = ["sh", "-c", "ulimit -n 100; exec \"$@\"", "sh"];
    let server = Server::start(&mut site.under(&limited, &listen));
    let address = server.address.clone();
    let delivery = std::thread::spawn(move || deliver(&address, "limbo", "e1"));
    server.hears("started");
    let _idle: Vec<_> = (0..110).map(|_| open(&server, "")).collect();
    assert_eq!(get(&server.address, "/absent").0, 404);
    site.write("go", "");
    assert_eq!(delivery.join().unwrap(), 200);
}

#[test]
fn a_connection_that_falls_silent_is_closed() {
    let server = Server::start(&mut cli("listen --addr 127.0.0.1:0"));
    for mut socket in OPENINGS.map(|opening| open(&server, opening)) {
        socket
            .set_read_timeout(Some(Duration::from_secs(60)))
            .unwrap();
        socket.read_to_end(&mut Vec::new()).unwrap();
    }
}

#[test]
fn running_out_of_descriptors_spends_no_attempt() {
    let site = Site::new();
    let server = Server::start(&mut site.script(INBOX, "echo $WEBHOOK_ATTEMPT >> runs"));
    assert_eq!(deliver(&server.address, "limbo", "first"), 200);
    site.wait_until_all_are_done();

    let pid = Some(Pid::from_child(&server.child));
    let none = Rlimit {
        current: Some(3),
        ..getrlimit(Resource::Nofile)
    };
    let before = prlimit(pid, Resource::Nofile, none).unwrap();
    let storing = Server::start(&mut site.listen(INBOX));
    assert_eq!(deliver(&storing.address, "limbo", "second"), 200);
    let event = site.failed_event();
    assert_eq!(event["attempts"], 0, "{event}");
    assert!(
        event["last_error"]
            .as_str()
            .unwrap()
            .contains("Too many open files"),
        "{event}"
    );

    prlimit(pid, Resource::Nofile, before).unwrap();
    wait_until("it runs, for the first time", || {
        site.read("runs") == "1\n1\n"
    });
}
