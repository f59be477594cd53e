//! suite-management
