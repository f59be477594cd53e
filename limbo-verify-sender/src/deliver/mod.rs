//! Delivery over a socket.

mod attempt;
pub(crate) mod clock;
mod hang_up;
pub(crate) mod schedule;
mod sender;
pub(crate) mod transport;

pub use self::attempt::{Answer, Attempt, Challenge, ConnectionError, DeliveryReport, Failure};
pub use self::clock::TestClock;
pub use self::hang_up::HangUp;
pub use self::sender::Sender;
