//! The client and the sender over TLS, trusting what the system trusts. `SSL_CERT_FILE` sets that
//! on Linux, and only for a new process.

use std::process::Command;
use std::sync::Arc;

use limbo_verify::Limbo;
use limbo_verify_sender::sandbox::Sandbox;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::PrivatePkcs8KeyDer;

use crate::harness::{Ran, Run, cli};
use crate::stage::{LIMBO_KIND, Stage, manage};

const HOST: &str = "127.0.0.1";
/// More than any test here makes.
const MAX_CONNECTIONS: usize = 100;

type Authority = CertifiedIssuer<'static, KeyPair>;

fn authority(name: &str) -> Authority {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, name);
    Authority::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

struct Tls {
    stage: Stage,
    trusted: Authority,
    runtime: Runtime,
}

impl Tls {
    fn new() -> Self {
        let (stage, trusted) = (Stage::new(), authority("trusted"));
        std::fs::write(stage.folder.path().join("roots.pem"), trusted.pem()).unwrap();
        let runtime = Runtime::new().unwrap();
        Self {
            stage,
            trusted,
            runtime,
        }
    }

    /// Ends TLS in front of `address`, with a certificate for `name`, and gives its origin.
    fn proxy(&self, address: impl ToString, issuer: &Authority, name: &str) -> String {
        let key = KeyPair::generate().unwrap();
        let params = CertificateParams::new([name.to_owned()]).unwrap();
        let chain = vec![params.signed_by(&key, issuer).unwrap().into()];
        let config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(chain, PrivatePkcs8KeyDer::from(key.serialize_der()).into());
        let acceptor = TlsAcceptor::from(Arc::new(config.unwrap()));
        let listener = self.runtime.block_on(TcpListener::bind((HOST, 0))).unwrap();
        let origin = format!("https://{}", listener.local_addr().unwrap());
        let address = address.to_string();
        self.runtime.spawn(async move {
            for _ in 0..MAX_CONNECTIONS {
                let handshake = acceptor.accept(listener.accept().await.unwrap().0);
                let address = address.clone();
                tokio::spawn(async move {
                    let mut outside = handshake.await?;
                    let mut inside = TcpStream::connect(address).await?;
                    tokio::io::copy_bidirectional(&mut outside, &mut inside).await
                });
            }
        });
        origin
    }

    fn good(&self, address: impl ToString) -> String {
        self.proxy(address, &self.trusted, HOST)
    }

    /// Origins with a wrong authority and a wrong name, and the words for each.
    fn bad(&self, address: impl ToString + Copy) -> [(String, &'static str); 2] {
        [
            (
                self.proxy(address, &authority("other"), HOST),
                "UnknownIssuer",
            ),
            (
                self.proxy(address, &self.trusted, "shop.example"),
                "not valid for name",
            ),
        ]
    }

    fn run(&self, command: &mut Command) -> Ran {
        let command = command.current_dir(&self.stage.folder);
        command.env("SSL_CERT_FILE", "roots.pem").run()
    }
}

#[track_caller]
fn assert_refused(ran: &Ran, words: &str) {
    assert!(
        ran.status == Some(1) && ran.stderr.contains(words),
        "{ran:?}"
    );
}

#[test]
fn the_client_logs_in_and_calls_over_tls_and_sends_nothing_past_a_wrong_certificate() {
    let tls = Tls::new();
    let (id, sandbox) = (tls.stage.create("limbo", "keys"), &tls.stage.sandbox);
    let disable = |origin: &str| {
        let (words, base_url) = (
            format!("endpoints limbo disable {id}"),
            format!("{origin}/api/v1"),
        );
        manage(&words, &base_url, sandbox.token(), &tls.stage.folder)
    };
    let login = [
        ("LIMBO_API_EMAIL", Sandbox::EMAIL),
        ("LIMBO_API_PASSWORD", sandbox.token()),
    ];

    let calls = sandbox.calls();
    for (origin, words) in tls.bad(sandbox.address()) {
        assert_refused(&tls.run(&mut disable(&origin)), words);
        assert_refused(&tls.run(disable(&origin).envs(login)), words);
    }
    assert_eq!(sandbox.calls(), calls);
    let disabled = tls.run(disable(&tls.good(sandbox.address())).envs(login));
    assert_eq!(disabled.line(0)["is-active"], false);
}

#[test]
fn catch_up_delivers_over_tls_and_not_past_a_wrong_certificate() {
    let tls = Tls::new();
    let (stage, address) = (&tls.stage, &tls.stage.listener.address);
    let id = stage.create("limbo", "undeployed");
    let sent = stage.emit::<Limbo>(LIMBO_KIND, 1, 6 * 24);
    stage.replace_keys(&stage.read("undeployed"));
    let catch_up = |origin: &str| {
        let flags = format!("--since 1h --secret-file keys --to {origin}/webhooks/limbo");
        tls.run(&mut stage.cli(&format!("catch-up limbo --endpoint {id} {flags}")))
    };
    for (origin, words) in tls.bad(address) {
        assert_refused(&catch_up(&origin), words);
    }
    assert_eq!(catch_up(&tls.good(address)).line(0)["acknowledged"], 1);
    assert_eq!(stage.handled(1), sent);
}

#[test]
fn the_sender_delivers_over_tls_and_not_past_a_wrong_certificate() {
    let tls = Tls::new();
    let address = &tls.stage.listener.address;
    let send = |origin: &str| {
        let flags = format!("--secret-file keys --to {origin}/webhooks/limbo");
        tls.run(&mut cli(&format!("send limbo webhook.test {flags}")))
    };
    for (origin, words) in tls.bad(address) {
        assert_refused(&send(&origin), words);
    }
    let sent = send(&tls.good(address)).line(0);
    assert_eq!(tls.stage.listener.next_line()["id"], sent["id"]);
}
