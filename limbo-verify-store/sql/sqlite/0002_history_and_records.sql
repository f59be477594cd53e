-- Format 2 of the tables of limbo-verify-store: history, records and workers' leases.
-- Apply it once, in a transaction, to format 1. PostgreSQL's file of this number explains the columns.

-- The store runs each of these lines ahead, in a transaction of its own.
CREATE INDEX IF NOT EXISTS limbo_verify_inbox_arrival ON limbo_verify_inbox (received_at);
CREATE INDEX IF NOT EXISTS limbo_verify_inbox_parked ON limbo_verify_inbox (number) WHERE state = 'parked';
CREATE INDEX IF NOT EXISTS limbo_verify_inbox_tenants ON limbo_verify_inbox (substr(id, 1, 64)) WHERE tenant IS NOT NULL;

CREATE TABLE limbo_verify_sources (
    endpoint TEXT,
    provider TEXT,
    last_received_at INTEGER,
    keep_bodies INTEGER,
    PRIMARY KEY (endpoint, provider)
) WITHOUT ROWID;
INSERT INTO limbo_verify_sources
SELECT endpoint, provider, max(received_at), 0 FROM limbo_verify_inbox GROUP BY 1, 2;

CREATE TABLE limbo_verify_records (
    key BLOB PRIMARY KEY,
    events INTEGER NOT NULL,
    history BLOB NOT NULL
) WITHOUT ROWID;

CREATE TABLE limbo_verify_leases (
    queue INTEGER,
    worker INTEGER,
    part INTEGER,
    expires_at INTEGER NOT NULL,
    bytes INTEGER,
    numbers TEXT,               -- these three are JSON arrays
    begun TEXT,
    locks TEXT
);

-- Defaults stand in for NOT NULL, which would have every row checked.
ALTER TABLE limbo_verify_inbox ADD queue INTEGER;
ALTER TABLE limbo_verify_inbox ADD lane INTEGER DEFAULT 0;
ALTER TABLE limbo_verify_inbox ADD version INTEGER DEFAULT 0;
ALTER TABLE limbo_verify_inbox ADD record_lock INTEGER DEFAULT 0;
ALTER TABLE limbo_verify_inbox ADD reopened_at INTEGER;
ALTER TABLE limbo_verify_inbox ADD finished_at INTEGER;
ALTER TABLE limbo_verify_inbox ADD replays INTEGER DEFAULT 0;
ALTER TABLE limbo_verify_inbox ADD crash INTEGER DEFAULT 0;
ALTER TABLE limbo_verify_inbox ADD dropped INTEGER DEFAULT 0;
ALTER TABLE limbo_verify_inbox ADD body_gone TEXT;
ALTER TABLE limbo_verify_inbox ADD record_key BLOB;
ALTER TABLE limbo_verify_inbox ADD record BLOB;
ALTER TABLE limbo_verify_inbox ADD status BLOB;

CREATE INDEX limbo_verify_inbox_lanes ON limbo_verify_inbox (queue, lane, due_at) WHERE state = 'queued';

UPDATE limbo_verify_format SET version = 2;
