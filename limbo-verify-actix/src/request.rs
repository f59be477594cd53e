//! Shows an actix request to the core.

use actix_web::dev::Payload;
use actix_web::{HttpMessage, HttpRequest};
use limbo_verify::adapter::{Admitted, Head};
use limbo_verify::receiver::Claimed;
use limbo_verify::{Outcome, Provider, Receiver};

pub(crate) struct RequestHead<'a>(pub(crate) &'a HttpRequest);

impl Head for RequestHead<'_> {
    #[inline]
    fn header(&self, name: &str) -> impl Iterator<Item = &[u8]> {
        self.0.headers().get_all(name).map(|line| line.as_bytes())
    }

    fn authority(&self) -> Option<&str> {
        self.0.uri().host()
    }

    fn path_parameter(&mut self, name: &str) -> Option<String> {
        let path = self.0.match_info();
        let place = path.iter().position(|(found, _)| found == name)?;
        // The router leaves `%2F`, `%25` and `%2B` as they are; only `load` decodes them.
        let values: Vec<String> = path.load().unwrap_or_default();
        Some(values.into_iter().nth(place).unwrap_or_default())
    }
}

/// The delivery that this receiver's middleware has already claimed, or else a new one.
pub(crate) async fn delivery<P: Provider>(
    receiver: Option<&Receiver<P>>,
    request: &HttpRequest,
    payload: Payload,
) -> Result<Admitted<P>, Outcome> {
    let claimed = request.extensions().get::<Claimed<P>>().cloned();
    match (
        claimed.and_then(|claimed| claimed.delivery(receiver)),
        receiver,
    ) {
        (Some(delivery), _) => Ok(delivery),
        (None, Some(receiver)) => receiver.accept(RequestHead(request), payload).await,
        (None, None) => Err(Outcome::misconfigured::<P>(
            "Webhook needs a receiver for the same provider: add `.app_data(receiver.clone())` to \
             the app",
        )),
    }
}
