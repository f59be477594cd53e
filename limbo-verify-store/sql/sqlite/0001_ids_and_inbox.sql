-- The tables of limbo-verify-store, format 1. Times are milliseconds since 1970.
-- `key` is the first 16 bytes of the SHA-256 of endpoint, provider, tenant and id.

CREATE TABLE IF NOT EXISTS limbo_verify_ids (
    key BLOB PRIMARY KEY,
    event BLOB NOT NULL,        -- the text that `key` is the hash of
    token INTEGER,              -- who holds the lease; null once the event is done
    expires_at INTEGER NOT NULL
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS limbo_verify_ids_expiry ON limbo_verify_ids (expires_at);

-- The events whose `once_in_tx` has committed.
CREATE TABLE IF NOT EXISTS limbo_verify_effects (
    key BLOB PRIMARY KEY,
    event BLOB NOT NULL,
    expires_at INTEGER NOT NULL
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS limbo_verify_effects_expiry ON limbo_verify_effects (expires_at);

CREATE TABLE IF NOT EXISTS limbo_verify_inbox (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    key BLOB NOT NULL UNIQUE,
    endpoint TEXT NOT NULL,
    provider TEXT NOT NULL,
    state TEXT NOT NULL DEFAULT 'waiting',  -- then running, parked or done
    due_at INTEGER NOT NULL,    -- the next attempt, the lease's end, or a done id's expiry
    token INTEGER,
    attempts INTEGER NOT NULL DEFAULT 0,
    received_at INTEGER NOT NULL,
    retention INTEGER NOT NULL,
    last_error TEXT,
    tenant BLOB,
    id BLOB NOT NULL,
    kind BLOB NOT NULL,
    body BLOB                   -- null once the event is done
);
CREATE INDEX IF NOT EXISTS limbo_verify_inbox_due ON limbo_verify_inbox (endpoint, provider, due_at)
    WHERE state IN ('waiting', 'running');
CREATE INDEX IF NOT EXISTS limbo_verify_inbox_open ON limbo_verify_inbox (number, endpoint, provider, state)
    WHERE state <> 'done';
CREATE INDEX IF NOT EXISTS limbo_verify_inbox_expiry ON limbo_verify_inbox (due_at)
    WHERE state = 'done';

CREATE TABLE IF NOT EXISTS limbo_verify_format (version INTEGER NOT NULL);
INSERT INTO limbo_verify_format SELECT 1 WHERE NOT EXISTS (SELECT 1 FROM limbo_verify_format);
