use actix_web::{HttpRequest, Route, web};
use limbo_verify::{InboxReceiver, Provider};

use crate::Answer;
use crate::request::RequestHead;

/// A `POST` route that verifies each delivery and answers 200 once it is committed to the inbox.
///
/// ```
/// # fn routes(receiver: limbo_verify::InboxReceiver<limbo_verify::Limbo>) {
/// actix_web::App::new().route("/webhooks/limbo", limbo_verify_actix::inbox(receiver.clone()));
/// # }
/// ```
pub fn inbox<P: Provider>(receiver: InboxReceiver<P>) -> Route {
    web::post().to(move |request: HttpRequest, payload: web::Payload| {
        let receiver = receiver.clone();
        async move { Answer(receiver.accept(RequestHead(&request), payload).await) }
    })
}
