-- A table's OID and a column's number. As text it is their names, so a dump can carry it.
CREATE TYPE brisk.table_column;
CREATE FUNCTION brisk.table_column_in(cstring) RETURNS brisk.table_column
    AS 'MODULE_PATHNAME', 'brisk_table_column_in' LANGUAGE c STABLE STRICT PARALLEL SAFE;
CREATE FUNCTION brisk.table_column_out(brisk.table_column) RETURNS cstring
    AS 'MODULE_PATHNAME', 'brisk_table_column_out' LANGUAGE c STABLE STRICT PARALLEL SAFE;
CREATE TYPE brisk.table_column (INPUT = brisk.table_column_in, OUTPUT = brisk.table_column_out, LIKE = int8);
-- Being implicit gives it int8's equality, without which a subscriber could not apply a DELETE.
CREATE CAST (brisk.table_column AS int8) WITHOUT FUNCTION AS IMPLICIT;

-- A row outlives its column until the next definition is made or removed, and means nothing then.
CREATE TABLE brisk.cached_columns (name brisk.table_column NOT NULL);
ALTER TABLE brisk.cached_columns REPLICA IDENTITY FULL;
COMMENT ON TABLE brisk.cached_columns IS 'what brisk.cache() has defined';
GRANT SELECT ON brisk.cached_columns TO PUBLIC;
SELECT pg_catalog.pg_extension_config_dump('brisk.cached_columns', $$WHERE name::text <> '-.-'$$);

CREATE FUNCTION brisk.announce_definitions() RETURNS trigger
    AS 'MODULE_PATHNAME', 'brisk_announce_definitions' LANGUAGE c;
CREATE TRIGGER announce AFTER INSERT OR UPDATE OR DELETE ON brisk.cached_columns
    FOR EACH ROW EXECUTE FUNCTION brisk.announce_definitions();
ALTER TABLE brisk.cached_columns ENABLE ALWAYS TRIGGER announce;

-- A restore adds the rows as whoever runs it. So any role may, for its own tables, and each column only once.
CREATE FUNCTION brisk.admit_definition() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    named record;
BEGIN
    SELECT attrelid::regclass AS relation, relowner INTO named
    FROM pg_attribute JOIN pg_class ON pg_class.oid = attrelid
    WHERE attrelid = (NEW.name::int8 >> 16)::oid AND attnum = (NEW.name::int8 << 48 >> 48)
      AND NOT attisdropped AND relkind IN ('r', 'p', 'm') AND relpersistence <> 't';
    -- A partial restore may lack the table or the column.
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    IF NOT pg_has_role(named.relowner, 'USAGE') THEN
        RAISE insufficient_privilege USING MESSAGE = format('must be owner of table %s', named.relation),
            HINT = 'Only its owner can have a table cached. Restore as a member of that role, or with --no-owner.';
    END IF;
    IF EXISTS (SELECT FROM brisk.cached_columns WHERE name::int8 = NEW.name::int8) THEN
        RETURN NULL;
    END IF;
    RETURN NEW;
END
$$;
CREATE TRIGGER admit BEFORE INSERT ON brisk.cached_columns FOR EACH ROW EXECUTE FUNCTION brisk.admit_definition();
-- A subscription may apply rows as an ordinary role.
ALTER TABLE brisk.cached_columns ENABLE ALWAYS TRIGGER admit;
CREATE FUNCTION brisk.clear_dead_definitions() RETURNS trigger
    AS 'MODULE_PATHNAME', 'brisk_clear_dead_definitions' LANGUAGE c;
REVOKE ALL ON FUNCTION brisk.clear_dead_definitions FROM PUBLIC;
CREATE TRIGGER clear_dead AFTER INSERT ON brisk.cached_columns EXECUTE FUNCTION brisk.clear_dead_definitions();
ALTER TABLE brisk.cached_columns ENABLE ALWAYS TRIGGER clear_dead;
GRANT INSERT ON brisk.cached_columns TO PUBLIC;

CREATE FUNCTION brisk.cache("table" regclass, columns text[]) RETURNS bigint
    AS 'MODULE_PATHNAME', 'brisk_cache' LANGUAGE c STRICT;
COMMENT ON FUNCTION brisk.cache IS 'keeps these columns of a table in the cache, and returns the blocks filled';

CREATE FUNCTION brisk.uncache("table" regclass) RETURNS boolean
    AS 'MODULE_PATHNAME', 'brisk_uncache' LANGUAGE c STRICT;
COMMENT ON FUNCTION brisk.uncache IS 'stops caching a table, and returns whether it was cached';

CREATE FUNCTION brisk.cache_status("table" regclass) RETURNS jsonb
    AS 'MODULE_PATHNAME', 'brisk_cache_status' LANGUAGE c STRICT;

CREATE VIEW brisk.caches AS
WITH defined(relation) AS (
    SELECT oid FROM pg_class WHERE oid IN (SELECT (name::int8 >> 16)::oid FROM brisk.cached_columns)
), leaves(relation) AS (
    TABLE defined UNION SELECT relid::oid FROM defined, pg_partition_tree(relation)
)
SELECT relation::regclass,
       ARRAY(SELECT attname::text FROM pg_attribute
             WHERE attrelid = relation AND attnum = ANY (status.columns) ORDER BY attnum) AS columns,
       bytes, blocks, valid_blocks, valid_blocks / nullif(blocks, 0)::float8 AS valid_share, hits, misses
FROM leaves, brisk.cache_status(relation) report,
     jsonb_to_record(nullif(report, 'null'))
         status(columns int2[], bytes int8, blocks int8, valid_blocks int8, hits int8, misses int8)
WHERE blocks IS NOT NULL;
GRANT SELECT ON brisk.caches TO PUBLIC;
COMMENT ON VIEW brisk.caches IS 'each cached table or partition that the user may read';
