//! The client against scripted servers on loopback, which answer in the vendors' documented shapes.

mod catch_up;
mod failures;
mod guards;
mod key_file;
mod limai_shapes;
mod limbo_shapes;
mod mock;
mod paging;
mod requeue;
mod tokens;
