//! The limbo-verify command: verify, send, receive and manage webhooks
