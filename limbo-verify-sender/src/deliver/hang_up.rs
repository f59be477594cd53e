use std::io;
use std::time::Duration;

use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use url::{Position, Url};

use super::transport;
use crate::{Answer, Failure, Signed};

/// How a sender leaves before the answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum HangUp {
    /// An orderly close, with a FIN.
    Close,
    /// A TCP reset.
    Reset,
}

impl HangUp {
    /// Uses a socket of its own: a pooled client would send a FIN before the reset.
    pub(super) async fn post(
        self,
        url: &Url,
        signed: Signed,
        after: Duration,
        deadline: Duration,
    ) -> Result<Answer, Failure> {
        if url.scheme() != "http" {
            return Err(Failure::connection(io::Error::other(
                "hanging up needs an http URL",
            )));
        }
        let host = &url[Position::BeforeHost..Position::AfterPort];
        let mut request = signed
            .request(&url[Position::BeforePath..Position::AfterQuery])
            .map_err(Failure::connection)?;
        let headers = request.headers_mut();
        headers.insert("host", host.parse().map_err(Failure::connection)?);

        let port = url.port().unwrap_or(80);
        let address = format!("{}:{port}", url.host_str().unwrap_or_default());
        let socket = timeout(deadline, TcpStream::connect(address))
            .await
            .map_err(|_| Failure::Timeout)?
            .map_err(Failure::connection)?;
        if self == Self::Reset {
            socket.set_zero_linger().map_err(Failure::connection)?;
        }
        let (mut client, connection) = http1::handshake(TokioIo::new(socket))
            .await
            .map_err(Failure::connection)?;
        let response = client.send_request(request);
        let answer = async {
            let response = response.await.map_err(Failure::connection)?;
            Ok(transport::read(response, deadline).await)
        };
        let drive = async {
            // How the connection ended reaches `answer` too.
            let _ = connection.await;
            std::future::pending().await
        };
        tokio::select! {
            biased;
            never = drive => never,
            answer = answer => answer,
            () = sleep(after) => Err(Failure::HungUp),
        }
    }
}
