use actix_web::dev::Service;
use actix_web::error::ErrorInternalServerError;
use actix_web::{App, HttpMessage, HttpServer, web};
use limbo_verify::{Provider, Receiver};
use limbo_verify_actix::{Webhook, WebhookEvent, WebhookMiddleware};

use crate::Handler;

#[actix_web::main]
pub(crate) async fn serve<P: Provider>(
    listener: std::net::TcpListener,
    receiver: Receiver<P>,
    handler: Handler<P>,
    stopped: impl Future<Output = ()> + Send + 'static,
) {
    let app = move || {
        let wrapped = |path| web::resource(path).wrap(WebhookMiddleware::new(receiver.clone()));
        let once = |webhook: Webhook<P>, handler: web::Data<Handler<P>>| {
            webhook.once(move |event| handler.get_ref()(event))
        };
        let typed = async |WebhookEvent(event): WebhookEvent<P>, handler: web::Data<Handler<P>>| {
            handler(event)
                .await
                .map(|()| "")
                .map_err(|_| ErrorInternalServerError(""))
        };
        let raw = |webhook: Webhook<P>| webhook.once_raw(async |_| Ok::<_, String>(()));
        let eaten = wrapped("/eaten").post(typed).wrap_fn(|mut request, inner| {
            drop(request.take_payload());
            inner.call(request)
        });

        App::new()
            .app_data(receiver.clone())
            .app_data(web::Data::new(handler.clone()))
            .service(web::resource(["/once", "/t/{tenant}/once"]).post(once))
            .service(web::resource("/raw").post(raw))
            .service(wrapped("/layer").post(typed))
            .service(wrapped("/both").post(once))
            .service(wrapped("/bytes").post(async |body: web::Bytes| body))
            .service(wrapped("/json").post(async |json: web::Json<serde_json::Value>| json))
            .service(eaten)
            .service(web::resource("/no-layer").post(typed))
            // On a scope, routing goes on behind the middleware.
            .service(
                web::scope("/t/{tenant}")
                    .wrap(WebhookMiddleware::new(receiver.clone()))
                    .route("/layer", web::post().to(typed)),
            )
    };
    let server = HttpServer::new(app)
        .workers(2)
        .shutdown_timeout(1)
        // An unoptimised build on a busy machine can take over actix's 5 s to read 1,000 heads.
        .client_request_timeout(std::time::Duration::from_secs(60))
        .shutdown_signal(stopped);
    server.listen(listener).unwrap().run().await.unwrap();
}
