-- One row for each index and each kind of work on it that was ours, or that was left to PostgreSQL for one reason.
-- `since` is in microseconds from the year 2000.
CREATE FUNCTION brisk.tallies(OUT datid oid, OUT indexrelid oid, OUT path text, OUT reason text, OUT detail text,
                              OUT hint text, OUT count bigint, OUT since bigint) RETURNS SETOF record
    AS 'MODULE_PATHNAME', 'brisk_tallies_wrapper' LANGUAGE c PARALLEL SAFE;
REVOKE ALL ON FUNCTION brisk.tallies FROM PUBLIC;
GRANT EXECUTE ON FUNCTION brisk.tallies TO pg_read_all_stats;

-- Only the current database's indexes have names here, and only there can a dropped one be told.
CREATE VIEW brisk.stat_indexes AS
SELECT datid, datname, indrelid AS relid, counts.indexrelid, nspname AS schemaname, rel.relname,
       index.relname AS indexrelname, builds, inserts, batched_rows, prefetched_pages, searches, foreign_key_checks,
       stepped_aside, timestamptz '2000-01-01 00:00+00' + since * interval '1 microsecond' AS stats_since
FROM (SELECT datid, indexrelid, min(since) AS since,
             sum(ours * (path = 'build')::int)::int8 AS builds,
             sum(ours * (path = 'insert')::int)::int8 AS inserts,
             sum(ours * (path = 'batch')::int)::int8 AS batched_rows,
             sum(ours * (path = 'prefetch')::int)::int8 AS prefetched_pages,
             sum(ours * (path = 'search')::int)::int8 AS searches,
             sum(ours * (path = 'check')::int)::int8 AS foreign_key_checks,
             sum(count - ours)::int8 AS stepped_aside
      FROM (SELECT *, count * (reason IS NULL)::int AS ours FROM brisk.tallies()) tallies
      GROUP BY datid, indexrelid) counts
JOIN pg_database ON pg_database.oid = datid
LEFT JOIN (pg_index JOIN pg_class index ON index.oid = pg_index.indexrelid JOIN pg_class rel ON rel.oid = indrelid
           JOIN pg_namespace ON pg_namespace.oid = rel.relnamespace)
       ON pg_index.indexrelid = counts.indexrelid AND datname = current_database()
WHERE indrelid IS NOT NULL OR datname <> current_database();
GRANT SELECT ON brisk.stat_indexes TO pg_read_all_stats;
COMMENT ON VIEW brisk.stat_indexes IS 'what pg_brisk has done for each index of the server';

CREATE VIEW brisk.stat_reasons AS
SELECT datid, datname, relid, indexrelid, schemaname, relname, indexrelname, path, reason, count, detail, hint
FROM (SELECT datid, indexrelid, path, reason, detail, hint, sum(count)::int8 AS count FROM brisk.tallies()
      WHERE reason IS NOT NULL GROUP BY datid, indexrelid, path, reason, detail, hint) counts
JOIN brisk.stat_indexes USING (datid, indexrelid);
GRANT SELECT ON brisk.stat_reasons TO pg_read_all_stats;
COMMENT ON VIEW brisk.stat_reasons IS 'how often work on each index was left to PostgreSQL, and why';

CREATE FUNCTION brisk.stat_reset() RETURNS void
    AS 'MODULE_PATHNAME', 'brisk_stat_reset' LANGUAGE c STRICT;
REVOKE ALL ON FUNCTION brisk.stat_reset FROM PUBLIC;
COMMENT ON FUNCTION brisk.stat_reset IS 'empties brisk.stat_indexes and brisk.stat_reasons, for all databases';

CREATE FUNCTION brisk.findings("table" regclass) RETURNS jsonb
    AS 'MODULE_PATHNAME', 'brisk_findings' LANGUAGE c STRICT;

-- This must run under the caller's search path. The server inlines the SQL functions in an index's expressions and in a
-- domain's checks when it first reads those, and the session goes on to use the result. So its own names are bound now.
CREATE FUNCTION brisk.explain("table" regclass)
RETURNS TABLE (relation regclass, kind text, name name, path text, ours boolean, reason text, detail text, hint text)
LANGUAGE sql STRICT
BEGIN ATOMIC
    SELECT relation::regclass, CASE path WHEN 'check' THEN 'foreign key' ELSE 'index' END,
           CASE path WHEN 'check' THEN (SELECT conname FROM pg_constraint WHERE oid = object)
                     ELSE (SELECT relname FROM pg_class WHERE oid = object) END,
           path, ours, reason,
           detail || CASE WHEN has_trigger THEN ' The table has a BEFORE ROW trigger.'
                          WHEN function IS NOT NULL THEN format(' The table''s definition calls %s.', function::regprocedure)
                          ELSE '' END,
           hint
    FROM jsonb_to_recordset(brisk.findings("table")) finding(
        relation oid, object oid, path text, ours boolean, reason text, detail text, hint text, function oid,
        has_trigger boolean);
END;
COMMENT ON FUNCTION brisk.explain IS 'which work on a table''s indexes and foreign keys is pg_brisk''s, and why the rest is not';
