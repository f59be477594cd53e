//! For those who write a queue of their own. A service needs nothing here.

pub use crate::inbox::queue::{
    Attempted, Consumer, Crash, Ending, Exchange, InTx, Next, Queue, Reply, Subscription, Taken,
    Ticket, Transactional,
};
pub use crate::run::background::spawn;
pub use crate::run::group::Group;
pub use crate::run::handling::Handling;
