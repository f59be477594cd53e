//! bench-receive
