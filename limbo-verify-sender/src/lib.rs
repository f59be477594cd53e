//! Signed sample webhooks, a reference sender and a local sandbox of Limbo, Labyrinthe and LimAI
