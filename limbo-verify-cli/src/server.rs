//! What the commands that serve have in common: a port, and the signals that stop them.

use std::io;
use std::net::SocketAddr;

use tokio::net::TcpListener;

use crate::failure::Failure;

pub(crate) async fn resolve(address: &str) -> Result<SocketAddr, Failure> {
    let found = tokio::net::lookup_host(address.trim()).await;
    let first = found.and_then(|mut all| all.next().ok_or(io::ErrorKind::NotFound.into()));
    first.map_err(|error| {
        Failure::setup(format_args!(
            "cannot listen on {address:?}: {error}; give HOST:PORT, as in 127.0.0.1:3000"
        ))
    })
}

pub(crate) async fn bind(address: &str) -> Result<(TcpListener, SocketAddr), Failure> {
    let address = resolve(address).await?;
    let failed = |error| Failure::setup(format_args!("cannot listen on {address}: {error}"));
    let listener = TcpListener::bind(address).await.map_err(failed)?;
    let bound = listener.local_addr().map_err(failed)?;
    Ok((listener, bound))
}

/// Ctrl-C, and the request to stop that a service manager sends.
pub(crate) struct Signals {
    #[cfg(unix)]
    both: (tokio::signal::unix::Signal, tokio::signal::unix::Signal),
    #[cfg(windows)]
    both: (
        tokio::signal::windows::CtrlC,
        tokio::signal::windows::CtrlShutdown,
    ),
}

impl Signals {
    /// From here on they no longer end the process by themselves.
    pub(crate) fn catch() -> Result<Self, Failure> {
        #[cfg(unix)]
        let (interrupt, terminate) = {
            use tokio::signal::unix::{SignalKind, signal};
            (
                signal(SignalKind::interrupt()),
                signal(SignalKind::terminate()),
            )
        };
        #[cfg(windows)]
        let (interrupt, terminate) = {
            use tokio::signal::windows::{ctrl_c, ctrl_shutdown};
            (ctrl_c(), ctrl_shutdown())
        };
        let failed = |error| Failure::setup(format_args!("cannot catch signals: {error}"));
        let both = (interrupt.map_err(failed)?, terminate.map_err(failed)?);
        Ok(Self { both })
    }

    pub(crate) async fn next(&mut self) {
        tokio::select! {
            _ = self.both.0.recv() => {}
            _ = self.both.1.recv() => {}
        }
    }
}
