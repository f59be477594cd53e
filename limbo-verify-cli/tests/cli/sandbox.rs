use std::io::{Read, Write};
use std::net::TcpStream;

use crate::harness::{Run, Server, cli, dead_port};

#[test]
fn an_event_emitted_with_the_printed_token_reaches_a_listener_and_is_shown() {
    let listener = Server::start(&mut cli("listen --addr 127.0.0.1:0"));
    let to = listener.url("labyrinthe");
    let sandbox = Server::start(&mut cli(&format!(
        "sandbox --addr 127.0.0.1:0 --labyrinthe-to {to}"
    )));
    let ready = sandbox.next_line();
    assert_eq!(
        ready["base_url"],
        format!("http://{}/api/v1", sandbox.address)
    );

    let body = r#"{"type":"balance.low"}"#;
    let mut socket = TcpStream::connect(&sandbox.address).unwrap();
    let (token, length) = (ready["token"].as_str().unwrap(), body.len());
    write!(
        socket,
        "POST /sandbox/labyrinthe/events HTTP/1.0\r\nauthorization: Bearer {token}\r\n\
         content-length: {length}\r\n\r\n{body}"
    )
    .unwrap();
    let mut answer = String::new();
    socket.read_to_string(&mut answer).unwrap();
    assert!(answer.contains(r#""deliveries":1"#), "{answer}");

    let (handled, attempt) = (listener.next_line(), sandbox.next_line());
    assert_eq!(handled["type"], "balance.low");
    assert_eq!(
        (&attempt["id"], &attempt["status"]),
        (&handled["id"], &200.into())
    );
}

#[test]
fn a_target_beyond_loopback_is_refused_unless_allowed() {
    // A port of our own, under an address that is not loopback.
    let (_port, url) = dead_port();
    let url = url.replace("127.0.0.1", "0.0.0.0");
    let words = format!("sandbox --addr 127.0.0.1:0 --labyrinthe-to {url}");
    cli(&words).run().assert_setup_error("only to loopback");
    let allowed = Server::start(cli(&words).arg("--allow-remote"));
    assert!(allowed.next_line()["token"].is_string());
}
