use axum::extract::Request;
use axum::routing::{MethodRouter, post};
use limbo_verify::{InboxReceiver, Provider};

use crate::Answer;
use crate::request::RequestHead;

/// A `POST` route that verifies each delivery and answers 200 once it is committed to the inbox.
///
/// ```
/// # fn routes(receiver: limbo_verify::InboxReceiver<limbo_verify::Limbo>) -> axum::Router {
/// axum::Router::new().route("/webhooks/limbo", limbo_verify_axum::inbox(receiver))
/// # }
/// ```
pub fn inbox<P, S>(receiver: InboxReceiver<P>) -> MethodRouter<S>
where
    P: Provider,
    S: Clone + Send + Sync + 'static,
{
    post(move |request: Request| async move {
        let (mut parts, body) = request.into_parts();
        let chunks = body.into_data_stream();
        Answer(receiver.accept(RequestHead(&mut parts), chunks).await)
    })
}
