//! Limbo's and LimAI's webhook management APIs, with catch-up and secret rotation
