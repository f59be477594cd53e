//! One suite against both adapters, extractor and layer alike, over real sockets.

/// Makes each listed function a test for both frameworks, on each of the given routes.
macro_rules! on_both {
    ($routes:tt: $($test:ident),* $(,)?) => {
        $(mod $test {
            on_both!(@ axum, Axum, $routes, $test);
            on_both!(@ actix, Actix, $routes, $test);
        })*
    };
    (@ $name:ident, $framework:ident, $routes:tt, $test:ident) => {
        #[tokio::test]
        async fn $name() {
            let target = |route| crate::Target { framework: suite_adapters::Framework::$framework, route };
            futures_util::future::join_all($routes.map(|route| super::$test(target(route)))).await;
        }
    };
}

mod bodies;
mod keys;
#[cfg(target_os = "linux")]
mod process;
mod raw;
mod set_up;
mod table;

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Once};
use std::time::Duration;

use limbo_verify::receiver::Builder;
use limbo_verify::{Event, Limbo, MemoryStore, Provider, Receiver, Secret, Verifier};
use limbo_verify_sender::{Attempt, Sample, Sender, Vendor};
use suite_adapters::{Framework, Server};

const SECRET: &str = "whsec_only_for_tests";

#[derive(Clone, Copy, Debug)]
struct Target {
    framework: Framework,
    route: &'static str,
}

/// A running server, a sender aimed at its route, and a count of handler runs.
struct Rig<P: Vendor> {
    server: Server,
    receiver: Receiver<P>,
    sender: Sender<P>,
    runs: Arc<AtomicUsize>,
}

impl Target {
    /// Default settings, and a handler that succeeds.
    async fn plain<P: Vendor>(self) -> Rig<P> {
        self.with(builder(), async |_, _| Ok(())).await
    }

    /// The handler is also told how many runs came before it.
    async fn with<P: Vendor, F: Future<Output = Result<(), String>> + Send + 'static>(
        self,
        builder: Builder<P>,
        handler: impl Fn(Event<P>, usize) -> F + Send + Sync + 'static,
    ) -> Rig<P> {
        self.serve(builder.start(MemoryStore::new()).await.unwrap(), handler)
    }

    fn serve<P: Vendor, F: Future<Output = Result<(), String>> + Send + 'static>(
        self,
        receiver: Receiver<P>,
        handler: impl Fn(Event<P>, usize) -> F + Send + Sync + 'static,
    ) -> Rig<P> {
        log();
        let runs = Arc::new(AtomicUsize::new(0));
        let counter = Arc::clone(&runs);
        let counted = move |event| handler(event, counter.fetch_add(1, SeqCst));
        let server = Server::start(self.framework, receiver.clone(), counted);
        let url = format!("http://{}{}", server.address, self.route);
        let sender = Sender::new(&url, secret())
            .unwrap()
            .deadline(Duration::from_secs(60));
        Rig {
            server,
            receiver,
            sender,
            runs,
        }
    }
}

impl<P: Vendor> Rig<P> {
    async fn send(&self, sample: &Sample<P>) -> String {
        verdict(&self.sender.send(sample).await)
    }

    fn runs(&self) -> usize {
        self.runs.load(SeqCst)
    }
}

/// `200`, or a status and code such as `400 too_old`, having checked a refusal's whole form.
fn verdict(attempt: &Attempt) -> String {
    let answer = attempt.answer.as_ref().unwrap();
    assert_eq!(answer.header("retry-after").is_some(), answer.status == 503);
    let Some(code) = attempt.error_code() else {
        return answer.status.to_string();
    };
    assert_eq!(answer.body, format!(r#"{{"error":"{code}"}}"#));
    assert_eq!(answer.header("content-type"), Some("application/json"));
    format!("{} {code}", answer.status)
}

fn secret() -> Secret {
    Secret::new(SECRET).unwrap()
}

fn builder<P: Provider>() -> Builder<P> {
    Receiver::builder(Verifier::new(secret()))
}

fn sample() -> Sample<Limbo> {
    Sample::new("webhook.test")
}

async fn until(mut condition: impl FnMut() -> bool) {
    let met = async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), met)
        .await
        .expect("the condition never held");
}

/// The warnings and errors of every server in this process.
fn log() -> String {
    static LOG: Mutex<Vec<u8>> = Mutex::new(Vec::new());
    static START: Once = Once::new();

    struct Writer;
    impl std::io::Write for Writer {
        fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            LOG.lock().unwrap().write(bytes)
        }

        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }

    START.call_once(|| {
        let subscriber = tracing_subscriber::fmt().with_max_level(tracing::Level::WARN);
        subscriber.with_ansi(false).with_writer(|| Writer).init();
    });
    String::from_utf8_lossy(&LOG.lock().unwrap()).into_owned()
}
