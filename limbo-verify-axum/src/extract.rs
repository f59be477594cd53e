use std::fmt::Display;

use axum::extract::{FromRef, FromRequest, FromRequestParts, Request};
use axum::http::request::Parts;
use futures_util::FutureExt;
use limbo_verify::adapter::{Admitted, FinishOnDrop};
use limbo_verify::receiver::Claimed;
use limbo_verify::{Event, Outcome, Provider, RawEvent, Receiver};

use crate::{Answer, request};

/// Extracts a genuine, fresh delivery, with the [`Receiver`] in the router's state.
///
/// Refusals and LimAI's challenge are answered before the route runs. It reads the body, so it is
/// the route's last argument.
///
/// ```
/// use limbo_verify::{Event, Limbo};
/// use limbo_verify_axum::{Answer, Webhook};
///
/// async fn on_event(webhook: Webhook<Limbo>) -> Answer {
///     webhook.once(save).await
/// }
///
/// async fn save(event: Event<Limbo>) -> std::io::Result<()> {
///     println!("{}", event.id);
///     Ok(())
/// }
/// # let _: axum::Router<limbo_verify::Receiver<Limbo>> =
/// #     axum::Router::new().route("/", axum::routing::post(on_event));
/// ```
#[derive(Debug)]
#[must_use = "nothing is handled or deduplicated until `once` is called"]
pub struct Webhook<P: Provider>(Admitted<P>);

impl<P: Provider> Webhook<P> {
    /// Runs `handler` on the event, unless it is done or in flight.
    ///
    /// `Ok` marks the id done and answers 200. `Err`, a panic or running out of time frees the id
    /// and answers 500, so that the vendor tries again. The handler finishes even if the client
    /// hangs up, which is why it must own what it uses.
    pub fn once<F, E>(
        self,
        handler: impl FnOnce(Event<P>) -> F + Send + 'static,
    ) -> impl Future<Output = Answer> + Send
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: Display + 'static,
    {
        FinishOnDrop::new(self.0, |delivery| delivery.once(handler).map(Answer))
    }

    /// As [`once`](Self::once) with the bytes, so it runs even when `data` does not decode.
    pub fn once_raw<F, E>(
        self,
        handler: impl FnOnce(RawEvent) -> F + Send + 'static,
    ) -> impl Future<Output = Answer> + Send
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: Display + 'static,
    {
        FinishOnDrop::new(self.0, |delivery| delivery.once_raw(handler).map(Answer))
    }

    /// The id, type, tenant and bytes.
    pub fn raw(&self) -> &RawEvent {
        self.0.raw()
    }
}

impl<P: Provider, S: Send + Sync> FromRequest<S> for Webhook<P>
where
    Receiver<P>: FromRef<S>,
{
    type Rejection = Answer;

    async fn from_request(request: Request, state: &S) -> Result<Self, Answer> {
        let (mut parts, body) = request.into_parts();
        let receiver = Receiver::from_ref(state);
        let delivery = request::delivery(&receiver, &mut parts, body).await;
        delivery.map(Self).map_err(Answer)
    }
}

/// Extracts the typed event behind a [`WebhookLayer`](crate::WebhookLayer).
///
/// Without the layer, or when `data` does not fit the event's type, it answers 500.
#[derive(Clone, Debug)]
pub struct WebhookEvent<P: Provider>(pub Event<P>);

impl<P: Provider, S: Send + Sync> FromRequestParts<S> for WebhookEvent<P> {
    type Rejection = Answer;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Answer> {
        let event = match parts.extensions.get::<Claimed<P>>() {
            Some(claimed) => claimed.event(),
            None => Err(Outcome::misconfigured::<P>(
                "WebhookEvent needs a layer for the same provider: add \
                 `.route_layer(WebhookLayer::new(receiver))` to the route",
            )),
        };
        event.map(Self).map_err(Answer)
    }
}
