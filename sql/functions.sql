GRANT USAGE ON SCHEMA brisk TO PUBLIC;

CREATE FUNCTION brisk.gist_handler(internal) RETURNS index_am_handler
    AS 'MODULE_PATHNAME', 'brisk_gist_handler' LANGUAGE c STRICT;
CREATE ACCESS METHOD brisk_gist TYPE INDEX HANDLER brisk.gist_handler;
COMMENT ON ACCESS METHOD brisk_gist IS 'GiST with a sorted build and in-place searches';

CREATE FUNCTION brisk.gin_handler(internal) RETURNS index_am_handler
    AS 'MODULE_PATHNAME', 'brisk_gin_handler' LANGUAGE c STRICT;
CREATE ACCESS METHOD brisk_gin TYPE INDEX HANDLER brisk.gin_handler;
COMMENT ON ACCESS METHOD brisk_gin IS 'GIN with a sorted build, bulk merges and a pending list that slows no search';

CREATE FUNCTION brisk.flush(index regclass) RETURNS bigint
    AS 'MODULE_PATHNAME', 'brisk_flush' LANGUAGE c STRICT;
COMMENT ON FUNCTION brisk.flush IS 'merges the pending list of an index, and returns its pages';

CREATE FUNCTION brisk.verify(index regclass) RETURNS void
    AS 'MODULE_PATHNAME', 'brisk_verify' LANGUAGE c STRICT;
COMMENT ON FUNCTION brisk.verify IS 'checks the structure of an index, and that it finds every row';

CREATE FUNCTION brisk.inspect(index regclass) RETURNS jsonb
    AS 'MODULE_PATHNAME', 'brisk_inspect' LANGUAGE c STRICT;
COMMENT ON FUNCTION brisk.inspect IS 'depth, pages, fill and overlap of an index';

CREATE FUNCTION brisk.counters(OUT name text, OUT value bigint) RETURNS SETOF record
    AS 'MODULE_PATHNAME', 'brisk_counters_wrapper' LANGUAGE c PARALLEL RESTRICTED ROWS 20;
CREATE VIEW brisk.stats AS SELECT name, value FROM brisk.counters();
GRANT SELECT ON brisk.stats TO PUBLIC;
COMMENT ON VIEW brisk.stats IS 'this connection''s counters';
