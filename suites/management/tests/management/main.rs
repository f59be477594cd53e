//! The client, the sandbox and two replicas of a receiver, over real sockets.

mod faults;
mod outages;
mod rotation;
mod routes;
mod service;
mod vendor;
