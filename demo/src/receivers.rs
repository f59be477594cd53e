//! The two receivers. Each tells the demo the id of every event that it handles.

use std::net::{SocketAddr, TcpListener};
use std::sync::mpsc;

use actix_web::{App, HttpServer, web};
use axum::Router;
use axum::routing::post;
use limbo_verify::{Labyrinthe, LimAi, Limbo, MemoryStore, Provider, Receiver, Secret, Verifier};

pub(crate) const SECRET: &str = "only_for_this_demo";

pub(crate) type Failure = Box<dyn std::error::Error>;

pub(crate) struct Running {
    pub(crate) address: SocketAddr,
    pub(crate) secret: Secret,
    pub(crate) handled: mpsc::Receiver<String>,
}

impl Running {
    fn bind() -> Result<(Self, TcpListener, mpsc::Sender<String>), Failure> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        listener.set_nonblocking(true)?;
        let (tell, handled) = mpsc::channel();
        let running = Self {
            address: listener.local_addr()?,
            secret: Secret::new(SECRET)?,
            handled,
        };
        Ok((running, listener, tell))
    }

    async fn receiver<P: Provider>(&self) -> Result<Receiver<P>, Failure> {
        Ok(Receiver::start(Verifier::new(self.secret.clone()), MemoryStore::new()).await?)
    }
}

pub(crate) async fn axum() -> Result<Running, Failure> {
    fn route<P: Provider>(receiver: Receiver<P>, tell: mpsc::Sender<String>) -> Router {
        let handle = |webhook: limbo_verify_axum::Webhook<P>| {
            webhook.once(async move |event| tell.send(event.id))
        };
        let path = format!("/webhooks/{}", P::NAME);
        Router::new()
            .route(&path, post(handle))
            .with_state(receiver)
    }

    let (running, listener, tell) = Running::bind()?;
    let app = route(running.receiver::<Limbo>().await?, tell.clone())
        .merge(route(running.receiver::<Labyrinthe>().await?, tell.clone()))
        .merge(route(running.receiver::<LimAi>().await?, tell));
    tokio::spawn(axum::serve(tokio::net::TcpListener::from_std(listener)?, app).into_future());
    Ok(running)
}

pub(crate) async fn actix() -> Result<Running, Failure> {
    fn route<P: Provider>(
        receiver: Receiver<P>,
        tell: mpsc::Sender<String>,
    ) -> actix_web::Resource {
        let handle = move |webhook: limbo_verify_actix::Webhook<P>| {
            let tell = tell.clone();
            webhook.once(async move |event| tell.send(event.id))
        };
        web::resource(format!("/webhooks/{}", P::NAME))
            .app_data(receiver)
            .post(handle)
    }

    let (running, listener, tell) = Running::bind()?;
    let limbo = running.receiver::<Limbo>().await?;
    let labyrinthe = running.receiver::<Labyrinthe>().await?;
    let limai = running.receiver::<LimAi>().await?;
    let app = move || {
        App::new()
            .service(route(limbo.clone(), tell.clone()))
            .service(route(labyrinthe.clone(), tell.clone()))
            .service(route(limai.clone(), tell.clone()))
    };
    tokio::spawn(
        HttpServer::new(app)
            .disable_signals()
            .listen(listener)?
            .run(),
    );
    Ok(running)
}
