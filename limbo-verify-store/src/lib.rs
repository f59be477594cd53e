//! SQLite, PostgreSQL and Redis stores and a durable inbox for limbo-verify
