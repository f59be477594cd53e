//! Delivers every event type to an axum and an actix receiver
