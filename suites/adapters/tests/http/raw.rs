//! HTTP/1.1 by hand, for requests that no client would make.

use std::net::SocketAddr;

use limbo_verify::{Limbo, Timestamp};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};

pub(crate) const CHUNKED: &str = "transfer-encoding: chunked\r\n";

pub(crate) struct Raw {
    pub(crate) reader: BufReader<OwnedReadHalf>,
    pub(crate) writer: OwnedWriteHalf,
}

impl Raw {
    /// Connects and sends a request's head. Each line of `headers` ends in CRLF.
    pub(crate) async fn open(address: SocketAddr, route: &str, headers: &str) -> Self {
        let stream = TcpStream::connect(address).await.unwrap();
        stream.set_nodelay(true).unwrap();
        let (reader, mut writer) = stream.into_split();
        let host = if headers.contains("host:") {
            ""
        } else {
            "host: localhost\r\n"
        };
        let head = format!("POST {route} HTTP/1.1\r\n{host}{headers}\r\n");
        // A server may refuse a head, and close, before all of it is written.
        let _ = writer.write_all(head.as_bytes()).await;
        Self {
            reader: BufReader::new(reader),
            writer,
        }
    }

    /// Sends a whole request, and gives the status and body of its answer.
    pub(crate) async fn post(
        address: SocketAddr,
        route: &str,
        headers: &str,
        body: &[u8],
    ) -> String {
        let headers = format!("{headers}content-length: {}\r\n", body.len());
        let mut raw = Self::open(address, route, &headers).await;
        let _ = raw.writer.write_all(body).await;
        answer(&mut raw.reader).await
    }

    /// Sends `chunk` again and again, with `pause` between, until the server answers.
    pub(crate) async fn feed(mut self, chunk: &[u8], pause: std::time::Duration) -> String {
        let feed = async {
            // Bounded, so that a server with no limit fails the test rather than hangs it.
            for _ in 0..4096 {
                if write_chunk(&mut self.writer, chunk).await.is_err() {
                    break;
                }
                tokio::time::sleep(pause).await;
            }
            tokio::time::sleep(std::time::Duration::from_secs(60)).await;
        };
        tokio::select! {
            answer = answer(&mut self.reader) => answer,
            () = feed => panic!("no answer"),
        }
    }
}

pub(crate) async fn write_chunk(
    to: &mut (impl AsyncWrite + Unpin),
    chunk: &[u8],
) -> std::io::Result<()> {
    to.write_all(format!("{:x}\r\n", chunk.len()).as_bytes())
        .await?;
    to.write_all(chunk).await?;
    to.write_all(b"\r\n").await
}

/// The status and body, or `closed`.
pub(crate) async fn answer(from: &mut BufReader<OwnedReadHalf>) -> String {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        if from.read_line(&mut head).await.unwrap_or(0) == 0 {
            return "closed".into();
        }
    }
    let length = head
        .lines()
        .find_map(|line| line.strip_prefix("content-length: "));
    let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
    from.read_exact(&mut body).await.unwrap();
    format!("{} {}", &head[9..12], String::from_utf8(body).unwrap())
        .trim_end()
        .to_owned()
}

/// The header line that signs `body` for Limbo.
pub(crate) fn signing(body: &[u8]) -> String {
    let value = limbo_verify::sign::<Limbo>(body, &crate::secret(), Timestamp::now().as_second());
    format!("LIMBO-signature: {value}\r\n")
}

pub(crate) fn refusal(status: u16, code: &str) -> String {
    format!(r#"{status} {{"error":"{code}"}}"#)
}
