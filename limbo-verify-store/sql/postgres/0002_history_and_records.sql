-- Format 2 of the tables of limbo-verify-store: history, records and workers' leases.
-- It is one statement, which does nothing if it has been applied. Format 1 must be there first.
DO $$
DECLARE
    numbers text := pg_get_serial_sequence('limbo_verify_inbox', 'number');
    who text;
BEGIN
    PERFORM pg_advisory_xact_lock(7811895310389372274);  -- "limbover" in ASCII
    IF (SELECT max(version) FROM limbo_verify_format) >= 2 THEN RETURN; END IF;

    -- Each provider that an endpoint receives from. The time is up to a second behind.
    CREATE TABLE limbo_verify_sources (
        endpoint text,
        provider text,
        last_received_at timestamptz,
        keep_bodies bigint,     -- its service's setting in milliseconds, or null for the default
        PRIMARY KEY (endpoint, provider)
    );
    INSERT INTO limbo_verify_sources
    SELECT endpoint, provider, max(received_at), 0 FROM limbo_verify_inbox GROUP BY 1, 2;

    CREATE TABLE limbo_verify_records (
        events bigint NOT NULL,     -- its rows in the inbox; it is removed with the last
        key bytea PRIMARY KEY,      -- as an event's, with the record's name for the id
        history bytea NOT NULL
    ) WITH (fillfactor = 80, autovacuum_vacuum_scale_factor = 0.05);

    -- What each worker holds. Taking an event writes here, and not to the event's row.
    CREATE TABLE limbo_verify_leases (
        queue bigint,
        worker bigint,
        part bigint,                -- 1 for the events that it has just taken, and 0 for the rest
        expires_at timestamptz NOT NULL,
        bytes bigint,
        numbers bigint[],
        begun bigint[],
        locks bigint[],
        PRIMARY KEY (queue, worker, part)
    ) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 500, vacuum_truncate = false);
    ALTER TABLE limbo_verify_leases
        ALTER numbers SET STORAGE EXTERNAL, ALTER begun SET STORAGE EXTERNAL, ALTER locks SET STORAGE EXTERNAL;

    -- `state` is now queued, parked or done. A row that is waiting or running has yet to be given
    -- its queue and record, which a worker does. On a done row, `due_at` is when its body or the
    -- row itself is next looked at for removal.
    ALTER TABLE limbo_verify_inbox
        ADD queue bigint,                           -- a hash of endpoint and provider
        ADD lane bigint NOT NULL DEFAULT 0,         -- 0, or `record_lock` in a long record; plus 2^62 for a replay
        ADD version bigint NOT NULL DEFAULT 0,      -- rises with every change
        ADD record_lock bigint NOT NULL DEFAULT 0,  -- a hash of the record, or 0
        ADD reopened_at timestamptz,                -- by a requeue or a replay
        ADD finished_at timestamptz,
        ADD replays integer NOT NULL DEFAULT 0,
        ADD crash smallint NOT NULL DEFAULT 0,      -- its worker died: 1 holding it, 2 running it, 3 and that is counted
        ADD dropped smallint NOT NULL DEFAULT 0,
        ADD body_gone text,                         -- expired or erased; otherwise it was never kept
        ADD record_key bytea,
        ADD record bytea,
        ADD status bytea,
        SET (autovacuum_vacuum_scale_factor = 0.02, vacuum_truncate = false);

    -- Finishing an event gives it a second entry in the next two indexes, so they leave room for it.
    BEGIN
        CREATE UNIQUE INDEX limbo_verify_inbox_number ON limbo_verify_inbox (number) WITH (fillfactor = 45);
    EXCEPTION WHEN unique_violation THEN
        -- The sequence was once reset. Of the events that share a number, an unfinished one keeps it.
        PERFORM setval(numbers, max(number)) FROM limbo_verify_inbox;
        UPDATE limbo_verify_inbox SET number = DEFAULT WHERE key IN (
            SELECT key FROM (
                SELECT key, row_number() OVER (PARTITION BY number ORDER BY state = 'done', received_at) AS place
                FROM limbo_verify_inbox
            ) AS ranked WHERE place > 1);
        CREATE UNIQUE INDEX limbo_verify_inbox_number ON limbo_verify_inbox (number) WITH (fillfactor = 45);
    END;
    CREATE INDEX limbo_verify_inbox_arrival ON limbo_verify_inbox (received_at, number) WITH (fillfactor = 45);
    CREATE INDEX limbo_verify_inbox_lanes ON limbo_verify_inbox (queue, lane, due_at, number) WHERE state = 'queued';
    CREATE INDEX limbo_verify_inbox_parked ON limbo_verify_inbox (number) WHERE state = 'parked';
    -- Without a tenant, an id is found by its `key`.
    CREATE INDEX limbo_verify_inbox_tenants ON limbo_verify_inbox (substr(id, 1, 64)) WHERE tenant IS NOT NULL;

    -- Finishes an event in its handler's transaction, and makes that commit durable. It raises LV001 if
    -- the event has changed or `once_in_tx` has applied it. As a procedure it is not planned each time.
    CREATE PROCEDURE limbo_verify_finish(place bytea, its_number bigint, its_version bigint, effect bytea, keep_millis bigint)
    LANGUAGE plpgsql
    SET search_path = pg_catalog SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $finish$
    DECLARE
        path text := set_config('search_path', convert_from(place, 'UTF8'), true);  -- until it returns
    BEGIN
        UPDATE limbo_verify_inbox
        SET state = 'done', version = version + 1, crash = 0, finished_at = statement_timestamp(),
            attempts = attempts + 1,
            body = CASE WHEN keep_millis > 0 THEN body END,
            last_error = CASE WHEN keep_millis > 0 THEN last_error END,
            due_at = statement_timestamp()
                + CASE WHEN keep_millis > 0 THEN keep_millis * interval '1 millisecond' ELSE retention END
        WHERE number = its_number AND version = its_version AND state || '' = 'queued'
          AND NOT EXISTS (SELECT FROM limbo_verify_effects WHERE key = effect);
        IF NOT FOUND THEN
            RAISE 'event % was changed by another', its_number USING ERRCODE = 'LV001';
        ELSIF current_setting('synchronous_commit') = 'off' THEN
            SET LOCAL synchronous_commit = on;
        END IF;
    END $finish$;

    -- Whoever may write to the inbox may use the rest.
    FOR who IN
        SELECT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END
        FROM pg_class, aclexplode(coalesce(relacl, acldefault('r', relowner)))
        WHERE oid = 'limbo_verify_inbox'::regclass AND privilege_type = 'INSERT'
    LOOP
        EXECUTE format('GRANT SELECT, INSERT, UPDATE, DELETE ON limbo_verify_sources, limbo_verify_records, limbo_verify_leases TO %s', who);
        EXECUTE format('GRANT EXECUTE ON PROCEDURE limbo_verify_finish TO %s', who);
        EXECUTE format('GRANT SELECT, UPDATE ON SEQUENCE %s TO %s', numbers, who);
    END LOOP;

    UPDATE limbo_verify_format SET version = 2;
END $$;
