//! bench-tools
