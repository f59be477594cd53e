use std::task::{Context, Poll};

use axum::BoxError;
use axum::body::{Body, Bytes, HttpBody};
use axum::extract::DefaultBodyLimit;
use axum::http::header::CONTENT_ENCODING;
use axum::http::{Request, Response};
use axum::response::IntoResponse;
use futures_util::future::BoxFuture;
use limbo_verify::adapter::FinishOnDrop;
use limbo_verify::{Provider, Receiver};
use tower::{Layer, Service};

use crate::{Answer, request};

/// Where axum's own extractors stop unless told otherwise.
const AXUM_BODY_LIMIT: usize = 2 * 1024 * 1024;

/// Verifies and deduplicates in front of any tower service: an axum route, or plain hyper.
///
/// The service sees only genuine, new events, with the body intact. Its status settles the claim:
/// 2xx marks the id done, and anything else frees it. Mind that axum renders `Err(String)` as 200;
/// fail with a `StatusCode`, or use [`Webhook::once`](crate::Webhook::once).
///
/// ```
/// use axum::{Router, http::StatusCode, routing::post};
/// use limbo_verify::{Limbo, Receiver};
/// use limbo_verify_axum::{WebhookEvent, WebhookLayer};
///
/// fn routes(receiver: Receiver<Limbo>) -> Router {
///     Router::new().route("/webhooks/limbo", post(handle).route_layer(WebhookLayer::new(receiver)))
/// }
///
/// async fn handle(WebhookEvent(event): WebhookEvent<Limbo>) -> StatusCode {
///     println!("{}", event.id);
///     StatusCode::NO_CONTENT
/// }
/// ```
#[derive(Clone, Debug)]
pub struct WebhookLayer<P: Provider>(Receiver<P>);

impl<P: Provider> WebhookLayer<P> {
    /// A layer that puts every request through `receiver`.
    pub fn new(receiver: Receiver<P>) -> Self {
        Self(receiver)
    }
}

impl<P: Provider, S> Layer<S> for WebhookLayer<P> {
    type Service = WebhookService<P, S>;

    fn layer(&self, inner: S) -> Self::Service {
        WebhookService {
            receiver: self.0.clone(),
            inner,
        }
    }
}

/// The service that a [`WebhookLayer`] makes.
#[derive(Clone, Debug)]
pub struct WebhookService<P: Provider, S> {
    receiver: Receiver<P>,
    inner: S,
}

impl<P, S, In, Out> Service<Request<In>> for WebhookService<P, S>
where
    P: Provider,
    S: Service<Request<Body>, Response = Response<Out>> + Clone + Send + 'static,
    S::Future: Send,
    S::Error: Send,
    In: HttpBody<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    Out: HttpBody<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<Body>;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<Response<Body>, S::Error>>;

    /// Always ready. The inner service is asked only once a delivery has been verified, so that
    /// forged and slow requests hold none of its capacity.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        let (receiver, mut inner) = (self.receiver.clone(), self.inner.clone());
        Box::pin(async move {
            let (mut parts, body) = request.into_parts();
            let delivery = match request::delivery(&receiver, &mut parts, body).await {
                Ok(delivery) => delivery,
                Err(outcome) => return Ok(Answer(outcome).into_response()),
            };

            // The header is unsigned, and what was verified is plain JSON.
            parts.headers.remove(CONTENT_ENCODING);
            let body = delivery.raw().body.clone();
            let length = body.len();
            let mut request = Request::from_parts(parts, Body::from(body));
            if length > AXUM_BODY_LIMIT {
                DefaultBodyLimit::max(length).apply(&mut request);
            }

            let service = move |claimed| async move {
                request.extensions_mut().insert(claimed);
                std::future::poll_fn(|context| inner.poll_ready(context)).await?;
                Ok(inner.call(request).await?.map(Body::new))
            };
            let answered = FinishOnDrop::new(delivery, |delivery| {
                delivery.around(service, |result| {
                    Some(result.as_ref().ok()?.status().as_u16())
                })
            });
            let answered = answered.await;
            answered.unwrap_or_else(|outcome| Ok(Answer(outcome).into_response()))
        })
    }
}
