-- The tables of limbo-verify-store, format 1.
-- `key` is the first 16 bytes of the SHA-256 of endpoint, provider, tenant and id.
-- Text from outside is kept as UTF-8 in `bytea`, because `text` cannot hold NUL.

CREATE TABLE IF NOT EXISTS limbo_verify_ids (
    token bigint,               -- who holds the lease; null once the event is done
    expires_at timestamptz NOT NULL,
    key bytea PRIMARY KEY,
    event bytea NOT NULL        -- the text that `key` is the hash of
);
CREATE INDEX IF NOT EXISTS limbo_verify_ids_expiry ON limbo_verify_ids (expires_at);

-- The events whose `once_in_tx` has committed.
CREATE TABLE IF NOT EXISTS limbo_verify_effects (
    expires_at timestamptz NOT NULL,
    key bytea PRIMARY KEY,
    event bytea NOT NULL
);
CREATE INDEX IF NOT EXISTS limbo_verify_effects_expiry ON limbo_verify_effects (expires_at);

CREATE TABLE IF NOT EXISTS limbo_verify_inbox (
    number bigint GENERATED ALWAYS AS IDENTITY,
    key bytea PRIMARY KEY,
    endpoint text NOT NULL,
    provider text NOT NULL,
    state text NOT NULL DEFAULT 'waiting',      -- then running, parked or done
    due_at timestamptz NOT NULL DEFAULT now(),  -- the next attempt, the lease's end, or a done id's expiry
    token bigint,
    attempts bigint NOT NULL DEFAULT 0,
    received_at timestamptz NOT NULL DEFAULT now(),
    retention interval NOT NULL,
    last_error bytea,
    tenant bytea,
    id bytea NOT NULL,
    kind bytea NOT NULL,
    body bytea                                  -- null once the event is done
);
CREATE INDEX IF NOT EXISTS limbo_verify_inbox_due ON limbo_verify_inbox (endpoint, provider, due_at, number)
    WHERE state IN ('waiting', 'running');
CREATE INDEX IF NOT EXISTS limbo_verify_inbox_open ON limbo_verify_inbox (number)
    WHERE state <> 'done';
CREATE INDEX IF NOT EXISTS limbo_verify_inbox_expiry ON limbo_verify_inbox (due_at)
    WHERE state = 'done';

CREATE TABLE IF NOT EXISTS limbo_verify_format (version bigint PRIMARY KEY);
INSERT INTO limbo_verify_format SELECT 1 WHERE NOT EXISTS (SELECT 1 FROM limbo_verify_format);
