//! suite-adapters
