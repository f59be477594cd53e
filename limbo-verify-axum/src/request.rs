//! Shows an `http` request to the core.

use axum::BoxError;
use axum::body::{Bytes, HttpBody};
use axum::extract::rejection::RawPathParamsRejection;
use axum::extract::{FromRequestParts, RawPathParams};
use axum::http::request::Parts;
use futures_util::FutureExt;
use http_body_util::BodyExt;
use limbo_verify::adapter::{Admitted, Head};
use limbo_verify::receiver::Claimed;
use limbo_verify::{Outcome, Provider, Receiver};

pub(crate) struct RequestHead<'a>(pub(crate) &'a mut Parts);

impl Head for RequestHead<'_> {
    #[inline]
    fn header(&self, name: &str) -> impl Iterator<Item = &[u8]> {
        // A look-up by text would parse and hash the name, which costs more than this scan.
        let lines = self
            .0
            .headers
            .iter()
            .filter(move |line| line.0.as_str() == name);
        lines.map(|line| line.1.as_bytes())
    }

    fn authority(&self) -> Option<&str> {
        self.0.uri.host()
    }

    fn path_parameter(&mut self, name: &str) -> Option<String> {
        match RawPathParams::from_request_parts(self.0, &()).now_or_never()? {
            Ok(all) => all
                .iter()
                .find(|found| found.0 == name)
                .map(|found| found.1.to_owned()),
            Err(RawPathParamsRejection::InvalidUtf8InPathParam(_)) => Some(String::new()),
            Err(_) => None,
        }
    }
}

/// The delivery that this receiver's layer has already claimed, or else a new one.
pub(crate) async fn delivery<P: Provider>(
    receiver: &Receiver<P>,
    parts: &mut Parts,
    body: impl HttpBody<Data = Bytes, Error: Into<BoxError>>,
) -> Result<Admitted<P>, Outcome> {
    let claimed = parts.extensions.get::<Claimed<P>>();
    if let Some(delivery) = claimed.and_then(|claimed| claimed.delivery(Some(receiver))) {
        return Ok(delivery);
    }
    let chunks = body.into_data_stream();
    receiver.accept(RequestHead(parts), chunks).await
}
