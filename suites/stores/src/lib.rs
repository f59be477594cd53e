//! suite-stores
