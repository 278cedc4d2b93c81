-- Prepares PostgreSQL, with pgvector 0.8 or later, for mindD. Run it as a superuser in mindD's
-- database: once before mindD first starts, and once more afterwards, for the indexes.
--
--   psql "$ADMIN_DSN" -v role=mindd -f postgres.sql
--
-- `role` is the role that mindD logs in as. New settings reach mindD when it restarts.

\set ON_ERROR_STOP on

-- mindD stops at start-up if it may not create these itself.
CREATE EXTENSION IF NOT EXISTS vector;
CREATE EXTENSION IF NOT EXISTS pgcrypto;

-- The vector index picks the 40 nearest records of all Runs, and only then keeps the Run's own.
-- With this it scans on until the result is full, or until it has seen max_scan_tuples records.
ALTER ROLE :"role" SET hnsw.iterative_scan = strict_order;
ALTER ROLE :"role" SET hnsw.max_scan_tuples = 100000;
ALTER ROLE :"role" SET hnsw.scan_mem_multiplier = 8;

-- One Run's search is best planned by its own scope, not by a plan cached for all Runs.
ALTER ROLE :"role" SET plan_cache_mode = force_custom_plan;

-- Finds one Run's records without reading the others', so that a small scope is searched exactly.
SELECT format(
    'CREATE INDEX CONCURRENTLY IF NOT EXISTS %I ON %I.%I USING gin (metadata jsonb_path_ops)',
    tablename || '_by_metadata', schemaname, tablename
) FROM pg_tables WHERE tablename LIKE 'semantic\_%' \gexec

-- Erasing events names them by id, which mindD compares as text. Without this index it reads all
-- of a Colony's events each time, while every other append in the Colony waits.
SELECT format(
    'CREATE INDEX CONCURRENTLY IF NOT EXISTS episodic_events_by_id_text ON %I.%I ((id::text))',
    schemaname, tablename
) FROM pg_tables WHERE tablename = 'episodic_events' \gexec

ANALYZE;
