//! bench-stores
