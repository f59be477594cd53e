use std::future::{Ready, ready};
use std::rc::Rc;

use actix_web::body::EitherBody;
use actix_web::dev::{
    Extensions, Payload, Service, ServiceRequest, ServiceResponse, Transform, forward_ready,
};
use actix_web::http::header::CONTENT_ENCODING;
use actix_web::web::{JsonConfig, PayloadConfig};
use actix_web::{Error, HttpMessage, ResponseError};
use futures_util::future::LocalBoxFuture;
use limbo_verify::adapter::{Admitted, FinishOnDrop};
use limbo_verify::receiver::Claimed;
use limbo_verify::{Outcome, Provider, Receiver};

use crate::{Answer, request};

/// Where actix's `Bytes` and `String` stop unless told otherwise.
const ACTIX_BODY_LIMIT: usize = 256 * 1024;

/// Verifies and deduplicates in front of a resource or scope.
///
/// The route sees only genuine, new events, with the body intact. Its status settles the claim:
/// 2xx marks the id done, and anything else frees it.
///
/// ```
/// use actix_web::{HttpResponse, web};
/// use limbo_verify::{Limbo, Receiver};
/// use limbo_verify_actix::{WebhookEvent, WebhookMiddleware};
///
/// fn routes(app: &mut web::ServiceConfig, receiver: Receiver<Limbo>) {
///     app.service(web::resource("/webhooks/limbo").wrap(WebhookMiddleware::new(receiver)).post(handle));
/// }
///
/// async fn handle(WebhookEvent(event): WebhookEvent<Limbo>) -> HttpResponse {
///     println!("{}", event.id);
///     HttpResponse::NoContent().finish()
/// }
/// ```
#[derive(Clone, Debug)]
pub struct WebhookMiddleware<P: Provider>(Receiver<P>);

impl<P: Provider> WebhookMiddleware<P> {
    /// Middleware that puts every request through `receiver`.
    pub fn new(receiver: Receiver<P>) -> Self {
        Self(receiver)
    }
}

impl<P: Provider, S, B: 'static> Transform<S, ServiceRequest> for WebhookMiddleware<P>
where
    S: Service<ServiceRequest, Response = ServiceResponse<B>, Error = Error> + 'static,
{
    type Response = ServiceResponse<EitherBody<B>>;
    type Error = Error;
    type Transform = WebhookService<P, S>;
    type InitError = ();
    type Future = Ready<Result<Self::Transform, ()>>;

    fn new_transform(&self, inner: S) -> Self::Future {
        ready(Ok(WebhookService {
            receiver: self.0.clone(),
            inner: Rc::new(inner),
        }))
    }
}

/// The service that a [`WebhookMiddleware`] makes.
#[derive(Debug)]
pub struct WebhookService<P: Provider, S> {
    receiver: Receiver<P>,
    inner: Rc<S>,
}

impl<P: Provider, S, B: 'static> Service<ServiceRequest> for WebhookService<P, S>
where
    S: Service<ServiceRequest, Response = ServiceResponse<B>, Error = Error> + 'static,
{
    type Response = ServiceResponse<EitherBody<B>>;
    type Error = Error;
    type Future = LocalBoxFuture<'static, Result<Self::Response, Error>>;

    forward_ready!(inner);

    fn call(&self, mut request: ServiceRequest) -> Self::Future {
        let (receiver, inner) = (self.receiver.clone(), Rc::clone(&self.inner));
        Box::pin(async move {
            let payload = request.take_payload();
            match request::delivery(Some(&receiver), request.request(), payload).await {
                Ok(delivery) => FinishOnDrop::local(delivery, |d| handle(d, request, inner)).await,
                Err(outcome) => Ok(answer(request, outcome)),
            }
        })
    }
}

async fn handle<P: Provider, S, B>(
    delivery: Admitted<P>,
    request: ServiceRequest,
    inner: Rc<S>,
) -> Result<ServiceResponse<EitherBody<B>>, Error>
where
    S: Service<ServiceRequest, Response = ServiceResponse<B>, Error = Error>,
{
    let mut unused = Some(request);
    let service = |claimed| {
        let request = unused.take().expect("the service runs at most once");
        inner.call(restore(request, claimed))
    };
    let answered = delivery.around(service, |result| {
        Some(result.as_ref().ok()?.status().as_u16())
    });
    match (answered.await, unused) {
        (Ok(result), _) => result.map(ServiceResponse::map_into_left_body),
        (Err(outcome), Some(request)) => Ok(answer(request, outcome)),
        // The request went down with a handler that panicked or was cancelled.
        (Err(outcome), None) => Err(Answer(outcome).into()),
    }
}

fn answer<B>(request: ServiceRequest, outcome: Outcome) -> ServiceResponse<EitherBody<B>> {
    request.into_response(Answer(outcome).error_response().map_into_right_body())
}

/// Puts the verified body back, where actix's own extractors will take it whole and as it is.
fn restore<P: Provider>(mut request: ServiceRequest, claimed: Claimed<P>) -> ServiceRequest {
    let body = claimed.raw().body.clone();
    if body.len() > ACTIX_BODY_LIMIT {
        let json = request
            .app_data::<JsonConfig>()
            .cloned()
            .unwrap_or_default();
        let mut limits = Extensions::new();
        limits.insert(json.limit(body.len()));
        limits.insert(PayloadConfig::new(body.len()));
        request.add_data_container(Rc::new(limits));
    }
    // The header is unsigned, and what was verified is plain JSON.
    request.headers_mut().remove(CONTENT_ENCODING);
    request.set_payload(Payload::from(body));
    request.extensions_mut().insert(claimed);
    request
}
