//! The sandbox, with a client for each of its APIs.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use limbo_verify::{LimAi, Limbo, Secret};
use limbo_verify_client::{Api, ApiToken, limai, limbo};
use limbo_verify_sender::sandbox::Sandbox;
use limbo_verify_sender::{Sample, Vendor};

use crate::service::{PATIENCE, Service};

pub(crate) const LIMBO_KIND: &str = "delivery.created";
pub(crate) const LIMAI_KIND: &str = "DOCUMENT_EXTRACTED";

pub(crate) struct Vendors {
    pub(crate) sandbox: Sandbox,
    pub(crate) limbo: limbo::Client,
    pub(crate) limai: limai::Client,
    sent: Mutex<Vec<String>>,
}

impl Vendors {
    pub(crate) async fn start() -> Arc<Self> {
        let sandbox = Sandbox::builder().seed(7).deadline(PATIENCE);
        let sandbox = sandbox.start().await.unwrap();
        let api = api(&sandbox, sandbox.token());
        Arc::new(Self {
            limbo: limbo::Client::new(api.clone()).clock(sandbox.clock()),
            limai: limai::Client::new(api, Sandbox::PROJECT),
            sandbox,
            sent: Mutex::default(),
        })
    }

    /// Makes `count` events happen, each of which must be addressed to one endpoint.
    pub(crate) fn emit<P: Vendor>(&self, kind: &str, count: usize) {
        for _ in 0..count {
            let sample = Sample::<P>::new(kind);
            self.sent.lock().unwrap().push(sample.id().to_owned());
            assert_eq!(self.sandbox.emit(sample).unwrap(), 1);
        }
    }

    /// Emits an event every few milliseconds, up to a few hundred.
    pub(crate) async fn live_traffic<P: Vendor>(self: Arc<Self>, kind: &str) {
        for _ in 0..200 {
            self.emit::<P>(kind, 1);
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }

    pub(crate) fn sent(&self) -> Vec<String> {
        self.sent.lock().unwrap().clone()
    }

    pub(crate) async fn set_up_limbo(&self) -> (Service<Limbo>, String, Secret) {
        let service = Service::start().await;
        let new = limbo::NewEndpoint::new(&service.url, [LIMBO_KIND]);
        let issued = self.limbo.register(&new).await.unwrap();
        service.deploy(&issued.secret).await;
        (service, issued.resource.unwrap().id, issued.secret)
    }

    pub(crate) async fn set_up_limai(&self) -> (Service<LimAi>, String) {
        let service = Service::start().await;
        let issued = self.limai.create(&settings(&service.url)).await.unwrap();
        let id = issued.resource.unwrap().id;
        service.deploy(&issued.secret).await;
        self.limai.verify(&id).await.unwrap();
        (service, id)
    }
}

pub(crate) fn api(sandbox: &Sandbox, token: &str) -> Api {
    let api = Api::new(&sandbox.base_url(), ApiToken::new(token).unwrap());
    api.unwrap().timeout(PATIENCE).retries(1)
}

pub(crate) fn settings(url: &str) -> limai::Settings {
    let settings = limai::Settings::new().url(url).events([LIMAI_KIND]);
    settings.deployments([Sandbox::DEPLOYMENT])
}

pub(crate) fn hours(hours: u64) -> Duration {
    Duration::from_hours(hours)
}
