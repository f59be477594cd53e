#![cfg_attr(docsrs, feature(doc_cfg))]
#![cfg_attr(all(feature = "axum", feature = "sqlite"), doc = include_str!("../README.md"))]
#![cfg_attr(
    not(all(feature = "axum", feature = "sqlite")),
    doc = "Verifies Labyrinthe webhooks. Begin with [`construct_event`], or see the README for the inbox."
)]

/// Everything else: other vendors, tenants, and the traits for stores of your own.
pub use limbo_verify;
pub use limbo_verify::labyrinthe::{
    BalanceLow, CampaignCompleted, Data, Labyrinthe, MessageStatus, MessageStatusChanged, Otp,
    OtpReason, OtpStatus, TestPing, verify as construct_event,
};
pub use limbo_verify::{Clock, DecodeError, Keys, RawJson, Refusal, Secret, SetupError, Timestamp};
#[cfg(any(
    feature = "axum",
    feature = "actix",
    feature = "sqlite",
    feature = "postgres"
))]
pub use limbo_verify::{MemoryStore, Outcome, RawEvent};
#[cfg(feature = "postgres")]
pub use limbo_verify_store::PostgresStore;
#[cfg(feature = "sqlite")]
pub use limbo_verify_store::SqliteStore;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub use limbo_verify_store::{self as store, SqlInbox, Verdict, Worker, sqlx};

/// A Labyrinthe event.
pub type Event = limbo_verify::Event<Labyrinthe>;

/// A message's status from all of its events, as `event.current()` gives it in an inbox's worker.
pub type Current = limbo_verify::record::Current<MessageStatus>;

/// Checks Labyrinthe deliveries, with several keys or a window of your own.
pub type Verifier = limbo_verify::Verifier<Labyrinthe>;

/// Verifies Labyrinthe deliveries and runs a handler once for each event.
#[cfg(any(
    feature = "axum",
    feature = "actix",
    feature = "sqlite",
    feature = "postgres"
))]
pub type Receiver = limbo_verify::Receiver<Labyrinthe>;

/// Verifies Labyrinthe deliveries and commits them to an inbox.
#[cfg(any(
    feature = "axum",
    feature = "actix",
    feature = "sqlite",
    feature = "postgres"
))]
pub type InboxReceiver = limbo_verify::InboxReceiver<Labyrinthe>;

/// The axum extractor and layer.
#[cfg(feature = "axum")]
pub mod axum {
    pub use limbo_verify_axum::{Answer, WebhookEvent, WebhookLayer, inbox};

    /// Extracts a genuine, fresh Labyrinthe delivery.
    pub type Webhook = limbo_verify_axum::Webhook<crate::Labyrinthe>;
}

/// The actix-web extractor and middleware.
#[cfg(feature = "actix")]
pub mod actix {
    pub use limbo_verify_actix::{Answer, WebhookEvent, WebhookMiddleware, inbox};

    /// Extracts a genuine, fresh Labyrinthe delivery.
    pub type Webhook = limbo_verify_actix::Webhook<crate::Labyrinthe>;
}
