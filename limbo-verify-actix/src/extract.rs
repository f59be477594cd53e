use std::fmt::Display;
use std::future::{Ready, ready};

use actix_web::dev::Payload;
use actix_web::{FromRequest, HttpMessage, HttpRequest, web};
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use limbo_verify::adapter::{Admitted, FinishOnDrop};
use limbo_verify::receiver::Claimed;
use limbo_verify::{Event, Outcome, Provider, RawEvent, Receiver};

use crate::{Answer, request};

/// Extracts a genuine, fresh delivery, with the [`Receiver`] in app data, bare or in `web::Data`.
///
/// Refusals and LimAI's challenge are answered before the route runs. It takes the body, so the
/// route can have no other extractor that does.
///
/// ```
/// use limbo_verify::{Event, Limbo};
/// use limbo_verify_actix::{Answer, Webhook};
///
/// async fn on_event(webhook: Webhook<Limbo>) -> Answer {
///     webhook.once(save).await
/// }
///
/// async fn save(event: Event<Limbo>) -> std::io::Result<()> {
///     println!("{}", event.id);
///     Ok(())
/// }
/// # let _ = actix_web::web::post().to(on_event);
/// ```
#[derive(Debug)]
#[must_use = "nothing is handled or deduplicated until `once` is called"]
pub struct Webhook<P: Provider>(Admitted<P>);

impl<P: Provider> Webhook<P> {
    /// Runs `handler` on the event, unless it is done or in flight.
    ///
    /// `Ok` marks the id done and answers 200. `Err`, a panic or running out of time frees the id
    /// and answers 500, so that the vendor tries again. The handler finishes even if the client
    /// hangs up, which is why it must own what it uses. It need not be `Send`.
    pub fn once<F, E>(
        self,
        handler: impl FnOnce(Event<P>) -> F + 'static,
    ) -> impl Future<Output = Answer>
    where
        F: Future<Output = Result<(), E>> + 'static,
        E: Display + 'static,
    {
        FinishOnDrop::local(self.0, |delivery| delivery.once(handler).map(Answer))
    }

    /// As [`once`](Self::once) with the bytes, so it runs even when `data` does not decode.
    pub fn once_raw<F, E>(
        self,
        handler: impl FnOnce(RawEvent) -> F + 'static,
    ) -> impl Future<Output = Answer>
    where
        F: Future<Output = Result<(), E>> + 'static,
        E: Display + 'static,
    {
        FinishOnDrop::local(self.0, |delivery| delivery.once_raw(handler).map(Answer))
    }

    /// The id, type, tenant and bytes.
    pub fn raw(&self) -> &RawEvent {
        self.0.raw()
    }
}

impl<P: Provider> FromRequest for Webhook<P> {
    type Error = Answer;
    type Future = LocalBoxFuture<'static, Result<Self, Answer>>;

    fn from_request(request: &HttpRequest, payload: &mut Payload) -> Self::Future {
        let (request, payload) = (request.clone(), payload.take());
        Box::pin(async move {
            let wrapped = || Some(request.app_data::<web::Data<Receiver<P>>>()?.get_ref());
            let receiver = request.app_data().or_else(wrapped);
            let delivery = request::delivery(receiver, &request, payload).await;
            delivery.map(Self).map_err(Answer)
        })
    }
}

/// Extracts the typed event behind a [`WebhookMiddleware`](crate::WebhookMiddleware).
///
/// Without the middleware, or when `data` does not fit the event's type, it answers 500.
#[derive(Clone, Debug)]
pub struct WebhookEvent<P: Provider>(pub Event<P>);

impl<P: Provider> FromRequest for WebhookEvent<P> {
    type Error = Answer;
    type Future = Ready<Result<Self, Answer>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        let event = match request.extensions().get::<Claimed<P>>() {
            Some(claimed) => claimed.event(),
            None => Err(Outcome::misconfigured::<P>(
                "WebhookEvent needs middleware for the same provider: add \
                 `.wrap(WebhookMiddleware::new(receiver))` to the resource",
            )),
        };
        ready(event.map(Self).map_err(Answer))
    }
}
