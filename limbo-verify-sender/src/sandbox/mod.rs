//! A local stand-in for the three vendors. It serves Limbo's and LimAI's management APIs and
//! makes real deliveries, on a clock that a test can advance.
//!
//! ```no_run
//! use std::time::Duration;
//!
//! use limbo_verify::{Labyrinthe, LimAi, Limbo, Secret};
//! use limbo_verify_sender::Sample;
//! use limbo_verify_sender::sandbox::{Fault, Sandbox};
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let sandbox = Sandbox::start().await?;
//!
//! // Register with Limbo and LimAI through their APIs, as you would with the vendors.
//! let (base_url, token) = (sandbox.base_url(), sandbox.token());
//! let (project, deployment) = (Sandbox::PROJECT, Sandbox::DEPLOYMENT);
//! // Labyrinthe has no such API.
//! sandbox.register_labyrinthe("http://127.0.0.1:3000/webhooks/labyrinthe", Secret::new("s3")?)?;
//!
//! // Each returns how many endpoints the event was addressed to.
//! sandbox.emit(Sample::<Limbo>::new("delivery.created"))?;
//! sandbox.emit(Sample::<LimAi>::new("DOCUMENT_EXTRACTED"))?;
//! sandbox.emit(Sample::<Labyrinthe>::new("balance.low"))?;
//!
//! sandbox.settle().await; // every first attempt has ended
//! sandbox.advance(Duration::from_hours(72)).await; // and now three days of retries
//!
//! sandbox.inject(Fault::status(429).retry_after(1).times(2)); // for the next two API calls
//! # Ok(())
//! # }
//! ```
//!
//! # Time
//!
//! The sandbox's clock ticks in real time, and [`advance`](Sandbox::advance) skips it forward.
//! Histories, logs and Limbo's `created_at` follow that clock. The times that a receiver checks
//! stay real, so a receiver needs no change, unless you ask for
//! [`stamp_with_clock`](Builder::stamp_with_clock).
//!
//! # Control routes
//!
//! They take the same bearer token as the APIs, and JSON.
//!
//! | Route | Body | Answer |
//! |---|---|---|
//! | `GET /sandbox` | | `{"now":…,"pending":…,"calls":…}` |
//! | `POST /sandbox/<provider>/events` | `{"type":…,"set":{<path>:<value>},"add":{…},"count":…}`, or `{"body":{…}}` | `{"ids":[…],"deliveries":…}` |
//! | `POST /sandbox/labyrinthe/endpoints` | `{"url":…,"secret":…}` | 204 |
//! | `POST /sandbox/advance` | `{"seconds":…}` | as `GET /sandbox` |
//! | `POST /sandbox/settle` | | as `GET /sandbox` |
//! | `POST /sandbox/faults` | `{"status":…,"retry_after":…,"body":…,"times":…,"after":…}`, or `{"cut_off":true}` | 204 |

mod builder;
mod engine;
mod fault;
mod handle;
mod queue;
mod routes;
mod secret;
mod settings;
mod vendors;

pub use self::builder::Builder;
pub use self::fault::Fault;
pub use self::handle::Sandbox;
pub use self::settings::AttemptRecord;
