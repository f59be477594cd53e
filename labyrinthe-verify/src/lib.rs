//! Verify, decode and deduplicate Labyrinthe webhooks, in a script, axum or actix-web
