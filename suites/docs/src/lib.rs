//! suite-docs
