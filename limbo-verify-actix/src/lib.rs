#![cfg_attr(docsrs, feature(doc_cfg))]
#![doc = include_str!("../README.md")]

mod answer;
mod extract;
mod inbox;
mod middleware;
mod request;

pub use limbo_verify;

pub use crate::answer::Answer;
pub use crate::extract::{Webhook, WebhookEvent};
pub use crate::inbox::inbox;
pub use crate::middleware::{WebhookMiddleware, WebhookService};
