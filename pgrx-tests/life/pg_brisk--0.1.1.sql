-- The script that version 0.1.1 installed. It never changes: tests update from it.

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

-- Keys are byteas that name their own type, so most support functions serve every opclass.
CREATE FUNCTION brisk.key_union(internal, internal) RETURNS bytea
    AS 'MODULE_PATHNAME', 'brisk_key_union' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION brisk.key_penalty(internal, internal, internal) RETURNS internal
    AS 'MODULE_PATHNAME', 'brisk_key_penalty' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION brisk.key_picksplit(internal, internal) RETURNS internal
    AS 'MODULE_PATHNAME', 'brisk_key_picksplit' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION brisk.key_same(bytea, bytea, internal) RETURNS internal
    AS 'MODULE_PATHNAME', 'brisk_key_same' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION brisk.key_fetch(internal) RETURNS internal
    AS 'MODULE_PATHNAME', 'brisk_key_fetch' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION brisk.key_sortsupport(internal) RETURNS void
    AS 'MODULE_PATHNAME', 'brisk_key_sortsupport' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;

DO $install$
DECLARE
    in_c CONSTANT text := 'AS ''MODULE_PATHNAME'', %L LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE';
    class record;
    members text[];
    method text;
BEGIN
    -- `distance` is the result type of <->, and `peers` are the other types that it compares with.
    FOR class IN
        SELECT *, coalesce(declared, name)::regtype AS type FROM (VALUES
            ('bool',        NULL,            NULL,       NULL,      NULL),
            ('int2',        NULL,            'int2',     'integer', '{int4,int8}'::regtype[]),
            ('int4',        NULL,            'int4',     'integer', '{int2,int8}'),
            ('int8',        NULL,            'int8',     'integer', '{int2,int4}'),
            ('float4',      NULL,            'float4',   'float',   '{float8}'),
            ('float8',      NULL,            'float8',   'float',   '{float4}'),
            ('numeric',     NULL,            NULL,       NULL,      NULL),
            ('money',       NULL,            'money',    'money',   NULL),
            ('oid',         NULL,            'oid',      'oid',     NULL),
            ('date',        NULL,            'int4',     'integer', NULL),
            ('time',        NULL,            'interval', 'interval', NULL),
            ('timetz',      NULL,            NULL,       NULL,      NULL),
            ('timestamp',   NULL,            'interval', 'interval', NULL),
            ('timestamptz', NULL,            'interval', 'interval', NULL),
            ('interval',    NULL,            'interval', 'interval', NULL),
            ('bpchar',      NULL,            NULL,       NULL,      NULL),
            ('text',        NULL,            NULL,       NULL,      NULL),
            ('bytea',       NULL,            NULL,       NULL,      NULL),
            ('bit',         NULL,            NULL,       NULL,      NULL),
            ('varbit',      NULL,            NULL,       NULL,      NULL),
            ('uuid',        NULL,            NULL,       NULL,      NULL),
            ('enum',        'anyenum',       NULL,       NULL,      NULL),
            ('inet',        NULL,            NULL,       NULL,      NULL),
            ('macaddr',     NULL,            NULL,       NULL,      NULL),
            ('macaddr8',    NULL,            NULL,       NULL,      NULL),
            ('range',       'anyrange',      NULL,       NULL,      NULL),
            ('multirange',  'anymultirange', NULL,       NULL,      NULL)
        ) classes(name, declared, distance, distance_order, peers)
    LOOP
        EXECUTE format('CREATE FUNCTION brisk.%s_compress(internal) RETURNS internal ' || in_c,
                       class.name, format('brisk_%s_compress', class.name));
        EXECUTE format('CREATE FUNCTION brisk.key_consistent(internal, %s, int2, oid, internal) '
                       'RETURNS bool ' || in_c, class.type, 'brisk_key_consistent');
        members := ARRAY[
            format('FUNCTION 1 brisk.key_consistent(internal, %s, int2, oid, internal)', class.type),
            'FUNCTION 2 brisk.key_union(internal, internal)',
            format('FUNCTION 3 brisk.%s_compress(internal)', class.name),
            'FUNCTION 5 brisk.key_penalty(internal, internal, internal)',
            'FUNCTION 6 brisk.key_picksplit(internal, internal)',
            'FUNCTION 7 brisk.key_same(bytea, bytea, internal)',
            format('FUNCTION 11 (%1$s, %1$s) brisk.key_sortsupport(internal)', class.type),
            'STORAGE bytea'];
        -- A long multirange is stored as its hull, from which core could not give it back.
        IF class.name <> 'multirange' THEN
            members := members || 'FUNCTION 9 brisk.key_fetch(internal)'::text;
        END IF;

        members := members || ARRAY(
            SELECT format('OPERATOR %s pg_catalog.%s (%s, %s)', 17 + number, name, class.type, peer)
            FROM unnest('{=,<>,<,<=,>,>=}'::text[]) WITH ORDINALITY operators(name, number),
                 unnest(class.type || class.peers) peer);
        IF class.name = 'inet' THEN
            members := members || '{OPERATOR 3 &&, OPERATOR 24 <<, OPERATOR 25 <<=,
                                    OPERATOR 26 >>, OPERATOR 27 >>=}'::text[];
        ELSIF class.name IN ('range', 'multirange') THEN
            members := members || format('OPERATOR 16 @> (%s, anyelement)', class.type) || ARRAY(
                SELECT format('OPERATOR %s %s (%s, %s)', number, name, class.type, peer)
                FROM unnest('{<<,&<,&&,&>,>>,-|-,@>,<@}'::text[]) WITH ORDINALITY operators(name, number),
                     unnest('{anyrange,anymultirange}'::text[]) peer);
        END IF;

        IF class.distance IS NOT NULL THEN
            EXECUTE format('CREATE FUNCTION brisk.distance(%1$s, %1$s) RETURNS %2$s ' || in_c,
                           class.type, class.distance, 'brisk_distance');
            EXECUTE format('CREATE OPERATOR brisk.<-> (LEFTARG = %1$s, RIGHTARG = %1$s, '
                           'FUNCTION = brisk.distance, COMMUTATOR = OPERATOR(brisk.<->))', class.type);
            EXECUTE format('CREATE FUNCTION brisk.key_distance(internal, %s, int2, oid, internal) '
                           'RETURNS float8 ' || in_c, class.type, 'brisk_key_distance');
            members := members || ARRAY[
                format('OPERATOR 15 brisk.<-> FOR ORDER BY pg_catalog.%s_ops', class.distance_order),
                format('FUNCTION 8 brisk.key_distance(internal, %s, int2, oid, internal)', class.type)];
        END IF;

        FOREACH method IN ARRAY '{brisk_gist,gist}'::text[] LOOP
            EXECUTE format('CREATE OPERATOR CLASS brisk.%s_ops %s FOR TYPE %s USING %s AS %s',
                           class.name, CASE method WHEN 'brisk_gist' THEN 'DEFAULT' END,
                           class.type, method, array_to_string(members, ', '));
        END LOOP;
    END LOOP;

    -- These types use the operators of text and inet, but people look for a class by type name.
    FOREACH method IN ARRAY '{brisk_gist,gist}'::text[] LOOP
        EXECUTE format('CREATE OPERATOR CLASS brisk.varchar_ops FOR TYPE text USING %s '
                       'FAMILY brisk.text_ops AS STORAGE bytea', method);
        EXECUTE format('CREATE OPERATOR CLASS brisk.cidr_ops FOR TYPE inet USING %s '
                       'FAMILY brisk.inet_ops AS STORAGE bytea', method);
    END LOOP;
END
$install$;

-- The statement that gives our method a copy of one of gist's or gin's operator classes, in the
-- same schema.
CREATE FUNCTION brisk.copy_statement(opclass oid) RETURNS text
LANGUAGE sql STABLE STRICT SET search_path = pg_catalog, pg_temp
AS $$
    WITH source AS (
        SELECT c.*, 'brisk_' || amname AS method
        FROM pg_opclass c JOIN pg_am ON pg_am.oid = opcmethod WHERE c.oid = opclass
    ), members(definition) AS (
        SELECT format('OPERATOR %s %s', amopstrategy, amopopr::regoperator)
               || coalesce((SELECT format(' FOR ORDER BY %s.%I', opfnamespace::regnamespace, opfname)
                            FROM pg_opfamily WHERE oid = amopsortfamily), '')
        FROM source JOIN pg_amop ON amopfamily = opcfamily
        UNION ALL
        SELECT format('FUNCTION %s (%s, %s) %s', amprocnum, amproclefttype::regtype,
                      amprocrighttype::regtype, amproc::regprocedure)
        FROM source JOIN pg_amproc ON amprocfamily = opcfamily
        UNION ALL
        SELECT format('STORAGE %s', opckeytype::regtype) FROM source WHERE opckeytype <> 0
    ), served(type) AS (
        SELECT opcintype FROM pg_opclass JOIN pg_am ON pg_am.oid = opcmethod
        WHERE amname = (SELECT method FROM source) AND opcdefault
        -- Our classes of inet and text are the defaults for these.
        UNION SELECT unnest('{cidr,varchar}'::regtype[]) FROM source WHERE method = 'brisk_gist'
    )
    SELECT format('CREATE OPERATOR CLASS %s.%I %s FOR TYPE %s USING %s AS %s',
                  opcnamespace::regnamespace, opcname,
                  CASE WHEN opcdefault AND opcintype NOT IN (TABLE served) THEN 'DEFAULT' END,
                  opcintype::regtype, method, (SELECT string_agg(definition, ', ') FROM members))
    FROM source
$$;

-- Core's own classes (point_ops, tsvector_ops, ...) come with the extension.
DO $install$
DECLARE
    opclass oid;
BEGIN
    FOR opclass IN
        SELECT c.oid FROM pg_opclass c JOIN pg_am ON pg_am.oid = opcmethod
        WHERE amname IN ('gist', 'gin') AND c.oid < 16384 ORDER BY amname, opcname
    LOOP
        EXECUTE brisk.copy_statement(opclass);
    END LOOP;
END
$install$;

-- What this makes belongs to no extension, so that pg_dump carries it.
CREATE FUNCTION brisk.mirror() RETURNS TABLE (kind text, name text, method text)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    item record;
BEGIN
    IF current_setting('is_superuser') <> 'on' THEN
        RAISE insufficient_privilege USING MESSAGE = 'must be superuser to run brisk.mirror()',
            HINT = 'It creates operator classes. Ask a superuser to run it once.';
    END IF;

    FOR item IN
        SELECT c.oid, format('%s.%I', opcnamespace::regnamespace, opcname) AS name,
               'brisk_' || stock.amname COLLATE "default" AS method,
               -- Dropping an extension takes the copy of its class, but not that copy's family.
               EXISTS (SELECT FROM pg_opfamily family JOIN pg_am ours ON ours.oid = opfmethod
                       WHERE (ours.amname, opfnamespace, opfname) = ('brisk_' || stock.amname, c.opcnamespace, c.opcname)
                         AND family.oid NOT IN (SELECT opcfamily FROM pg_opclass)) AS has_remains
        FROM pg_opclass c JOIN pg_am stock ON stock.oid = opcmethod
        WHERE amname IN ('gist', 'gin') AND NOT pg_is_other_temp_schema(opcnamespace) AND NOT EXISTS (
            SELECT FROM pg_opclass copy JOIN pg_am ours ON ours.oid = copy.opcmethod
            WHERE ours.amname = 'brisk_' || stock.amname
              AND (copy.opcnamespace, copy.opcname) = (c.opcnamespace, c.opcname))
        ORDER BY 2, 3
    LOOP
        IF item.has_remains THEN
            EXECUTE format('DROP OPERATOR FAMILY %s USING %I', item.name, item.method);
        END IF;
        EXECUTE brisk.copy_statement(item.oid);
        RETURN QUERY VALUES ('operator class', item.name, item.method);
    END LOOP;

    -- Each of our families with a distance learns btree_gist's, under strategy number 30.
    FOR item IN
        SELECT theirs.oid::regoperator AS operator, amname::text, family.opfname AS family,
               sort.opfname AS sort
        FROM pg_extension
        JOIN pg_depend ON (refclassid, refobjid, classid, deptype)
                        = ('pg_extension'::regclass, pg_extension.oid, 'pg_operator'::regclass, 'e')
        JOIN pg_operator theirs ON theirs.oid = objid AND oprname = '<->'
        JOIN pg_amop ours ON (amopstrategy, amoplefttype, amoprighttype) = (15, oprleft, oprright)
        JOIN pg_opfamily family ON family.oid = amopfamily
        JOIN pg_opfamily sort ON sort.oid = amopsortfamily
        JOIN pg_am ON pg_am.oid = amopmethod
        WHERE extname = 'btree_gist' AND family.opfnamespace = 'brisk'::regnamespace
          AND amopopr IN (SELECT oid FROM pg_operator WHERE oprnamespace = 'brisk'::regnamespace)
          AND amopopr <> theirs.oid
          AND NOT EXISTS (SELECT FROM pg_amop WHERE (amopfamily, amopopr) = (family.oid, theirs.oid))
        ORDER BY family.opfname, amname
    LOOP
        EXECUTE format('ALTER OPERATOR FAMILY brisk.%I USING %I ADD OPERATOR 30 %s FOR ORDER BY %I',
                       item.family, item.amname, item.operator, item.sort);
        RETURN QUERY VALUES ('operator', item.operator::text, item.amname COLLATE "default");
    END LOOP;
END
$$;
COMMENT ON FUNCTION brisk.mirror IS 'makes other extensions'' operator classes usable with our methods';

-- A table's OID and a column's number. As text it is their names, so a dump can carry it.
CREATE TYPE brisk.table_column;
CREATE FUNCTION brisk.table_column_in(cstring) RETURNS brisk.table_column
    AS 'MODULE_PATHNAME', 'brisk_table_column_in' LANGUAGE c STABLE STRICT PARALLEL SAFE;
CREATE FUNCTION brisk.table_column_out(brisk.table_column) RETURNS cstring
    AS 'MODULE_PATHNAME', 'brisk_table_column_out' LANGUAGE c STABLE STRICT PARALLEL SAFE;
CREATE TYPE brisk.table_column (INPUT = brisk.table_column_in, OUTPUT = brisk.table_column_out, LIKE = int8);
-- Being implicit gives it int8's equality, without which a subscriber could not apply a DELETE.
CREATE CAST (brisk.table_column AS int8) WITHOUT FUNCTION AS IMPLICIT;

-- A row outlives its column until the next brisk.cache() or brisk.uncache(), and means nothing then.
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

-- Whose a GiST class is, if it is ours or if ours has all its operators. NULL for any other class.
CREATE FUNCTION brisk.class_origin(opclass oid) RETURNS text
LANGUAGE sql STABLE STRICT SET search_path = pg_catalog, pg_temp
AS $$
    SELECT CASE WHEN opcnamespace = 'brisk'::regnamespace THEN 'pg_brisk'
                WHEN c.oid < 16384 AND opcname IN ('range_ops', 'multirange_ops', 'inet_ops') THEN 'core'
                WHEN amname = 'gist' AND extname = 'btree_gist' THEN 'btree_gist' END
    FROM pg_opclass c JOIN pg_am ON pg_am.oid = opcmethod
    LEFT JOIN pg_depend ON (classid, objid, deptype) = ('pg_opclass'::regclass, c.oid, 'e')
    LEFT JOIN pg_extension ON pg_extension.oid = refobjid
    WHERE c.oid = opclass AND amname IN ('gist', 'brisk_gist')
$$;

-- An index's definition from USING on, or its exclusion constraint's, for another method, or as it is
-- if `method` is NULL. The settings make a constant read the same in whichever session runs the result.
CREATE FUNCTION brisk.definition(index oid, method name) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp
SET datestyle = 'ISO' SET intervalstyle = 'postgres' SET extra_float_digits = 3
SET standard_conforming_strings = on
AS $$
    SELECT concat(
        'USING ', quote_ident(coalesce(method, amname)), ' (', columns.keys, ')', ' INCLUDE (' || columns.included || ')',
        ' WITH (' || (SELECT string_agg(format('%I = %L', option_name, option_value), ', ')
                      FROM pg_options_to_table(reloptions)) || ')',
        CASE WHEN con.oid IS NULL THEN ' TABLESPACE ' ELSE ' USING INDEX TABLESPACE ' END || quote_ident(spcname),
        ' WHERE (' || pg_get_expr(indpred, indrelid) || ')',
        CASE WHEN condeferrable THEN ' DEFERRABLE' END, CASE WHEN condeferred THEN ' INITIALLY DEFERRED' END)
    FROM pg_index JOIN pg_class rel ON rel.oid = indexrelid JOIN pg_am ON pg_am.oid = relam
    LEFT JOIN pg_tablespace space ON space.oid = reltablespace
    LEFT JOIN pg_constraint con ON (conindid, contype) = (indexrelid, 'x'),
    LATERAL (
        SELECT string_agg(concat_ws(' ', pg_get_indexdef(index, own.attnum, false),
                   (SELECT format('COLLATE %s.%I', collnamespace::regnamespace, collname) FROM pg_collation
                    WHERE oid = own.attcollation AND oid IS DISTINCT FROM source.attcollation),
                   CASE WHEN method = 'gist' AND opcname IN ('inet_ops', 'cidr_ops')
                            THEN 'pg_catalog.inet_ops'
                        WHEN method IS NULL OR brisk.class_origin(class.oid) IS NULL
                            THEN format('%s.%I', opcnamespace::regnamespace, opcname) END,
                   (SELECT '(' || string_agg(format('%I = %L', option_name, option_value), ', ') || ')'
                    FROM pg_options_to_table(own.attoptions)),
                   (SELECT format('WITH OPERATOR(%s.%s)', oprnamespace::regnamespace, oprname)
                    FROM pg_operator WHERE oid = conexclop[own.attnum])),
                   ', ' ORDER BY own.attnum) FILTER (WHERE own.attnum <= indnkeyatts),
               string_agg(quote_ident(source.attname), ', ' ORDER BY own.attnum)
                   FILTER (WHERE own.attnum > indnkeyatts)
        FROM pg_attribute own
        LEFT JOIN pg_attribute source ON (source.attrelid, source.attnum) = (indrelid, indkey[own.attnum - 1])
        LEFT JOIN pg_opclass class ON class.oid = indclass[own.attnum - 1]
        WHERE own.attrelid = index
    ) columns(keys, included)
    WHERE indexrelid = index
$$;

-- The statements that replace an index, or its exclusion constraint, by one with the same name and
-- that definition. Partitions go first, one by one, since only then can their builds be concurrent. Each
-- parent then adopts their indexes, and builds one for any partition that has been added since.
CREATE FUNCTION brisk.move_statements(index oid, method name) RETURNS text[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp
AS $$
    WITH tree(member, level) AS (
        SELECT index, 0 UNION SELECT relid, level FROM pg_partition_tree(index)
    ), members AS (
        SELECT tree.*, relname, CASE relkind WHEN 'i' THEN 'CONCURRENTLY ' END AS if_it_can,
               relnamespace::regnamespace AS schema, indrelid::regclass AS "table", indisclustered,
               con.oid AS constraint_oid, brisk.definition(member, method), 'brisk_moving_' || member AS stand_in
        FROM tree JOIN pg_class rel ON rel.oid = member JOIN pg_index ON indexrelid = member
        LEFT JOIN pg_constraint con ON (conindid, contype) = (member, 'x')
        -- Not every release lets a parent adopt exclusion constraints, so it makes its partitions' itself.
        WHERE con.oid IS NULL OR level = 0
    ), statements(step, level, statement) AS (
        SELECT 1, level, CASE
            WHEN constraint_oid IS NULL
                THEN format('CREATE INDEX %s%I ON %s %s', if_it_can, stand_in, "table", definition)
            ELSE format('ALTER TABLE %s DROP CONSTRAINT %I, ADD CONSTRAINT %2$I EXCLUDE %s',
                        "table", relname, definition) END
        FROM members
        UNION ALL
        SELECT 2, level, concat('DROP INDEX ', if_it_can, member::regclass)
        FROM members WHERE constraint_oid IS NULL AND level = 0
        UNION ALL
        SELECT 3, level, format('ALTER INDEX %s.%I RENAME TO %I', schema, stand_in, relname)
        FROM members WHERE constraint_oid IS NULL
        UNION ALL
        SELECT 4, level, statement FROM members, LATERAL (
            SELECT format('COMMENT ON INDEX %s IS %L', member::regclass, comment)
            FROM obj_description(member, 'pg_class') comment WHERE comment IS NOT NULL
            UNION ALL
            SELECT format('COMMENT ON CONSTRAINT %I ON %s IS %L', relname, "table", comment)
            FROM obj_description(constraint_oid, 'pg_constraint') comment WHERE comment IS NOT NULL
            UNION ALL
            SELECT format('ALTER TABLE %s CLUSTER ON %I', "table", relname) WHERE indisclustered
            UNION ALL
            SELECT format('ALTER INDEX %s ALTER COLUMN %s SET STATISTICS %s', member::regclass, attnum, attstattarget)
            FROM pg_attribute WHERE attrelid = member AND attstattarget >= 0
        ) properties(statement)
        UNION ALL
        -- The statistics of an expression go with its index.
        SELECT 5, 0, 'ANALYZE ' || indrelid::regclass FROM pg_index WHERE indexrelid = index AND indexprs IS NOT NULL
        UNION ALL
        -- A partitioned index cannot name the database's own tablespace, so no definition does.
        SELECT step, 0, format('SET default_tablespace = %L', value)
        FROM current_setting('default_tablespace') usual, LATERAL (VALUES (0, ''), (6, usual)) steps(step, value)
        WHERE usual <> ''
    )
    SELECT array_agg(statement ORDER BY step, level DESC, statement) FROM statements
$$;

CREATE FUNCTION brisk.advise(leaving boolean DEFAULT false)
RETURNS TABLE (relation regclass, index regclass, kind text, reason text, move text[], move_back text[])
LANGUAGE sql STABLE STRICT SET search_path = pg_catalog, pg_temp
AS $$
    SELECT indrelid::regclass, indexrelid::regclass,
           CASE WHEN indisexclusion THEN 'exclusion constraint' ELSE 'index' END,
           CASE WHEN leaving THEN 'It needs pg_brisk.'
                WHEN amname = 'gin' THEN 'brisk_gin builds it by sorting, takes a bulk insert in one '
                                         'merge, and merges its pending list in the background.'
                WHEN indisexclusion THEN 'brisk_gist builds it by sorting, and checks each new row in less time.'
                ELSE 'brisk_gist builds it by sorting, and searches it in less time.' END,
           array_remove(ARRAY[CASE WHEN leaving AND needs_btree_gist THEN 'CREATE EXTENSION IF NOT EXISTS btree_gist'
                                   WHEN NOT leaving AND needs_mirror THEN 'SELECT brisk.mirror()' END], NULL)
               || brisk.move_statements(indexrelid, CASE WHEN leaving THEN replace(amname, 'brisk_', '')
                                                         ELSE 'brisk_' || amname END),
           brisk.move_statements(indexrelid, NULL)
    FROM pg_index JOIN pg_class rel ON rel.oid = indexrelid JOIN pg_am ON pg_am.oid = relam,
    LATERAL (
        SELECT bool_and(origin IS NOT NULL) AS is_native, bool_or(origin = 'pg_brisk') AS has_ours,
               bool_or(origin = 'pg_brisk' AND opcname !~ '(range|inet|cidr)_ops') AS needs_btree_gist,
               -- A GIN class needs its copy, and btree_gist's distance needs its link to our class.
               bool_or(CASE WHEN amname = 'gin' THEN NOT EXISTS (
                                SELECT FROM pg_opclass copy JOIN pg_am ours ON ours.oid = copy.opcmethod
                                WHERE (ours.amname, copy.opcnamespace, copy.opcname)
                                    = ('brisk_gin', class.opcnamespace, class.opcname))
                            ELSE EXISTS (
                                SELECT amopopr FROM pg_amop WHERE amopfamily = opcfamily AND amoppurpose = 'o'
                                EXCEPT SELECT amopopr FROM pg_amop JOIN pg_opfamily family ON family.oid = amopfamily
                                       WHERE opfnamespace = 'brisk'::regnamespace) END) AS needs_mirror
        FROM pg_opclass class, brisk.class_origin(class.oid) origin WHERE class.oid = ANY (indclass)
    ) classes
    WHERE CASE WHEN leaving THEN amname IN ('brisk_gist', 'brisk_gin') OR has_ours
               ELSE amname = 'gin' OR amname = 'gist' AND is_native END
      AND indisvalid AND NOT relispartition AND relpersistence <> 't' AND pg_has_role(relowner, 'USAGE')
      -- WITHOUT OVERLAPS takes only gist, and an extension's index is its script's to define.
      AND NOT indisunique
      AND NOT EXISTS (SELECT FROM pg_depend WHERE (classid, objid, deptype) = ('pg_class'::regclass, indrelid, 'e'))
    ORDER BY indrelid::regclass::text, relname
$$;
COMMENT ON FUNCTION brisk.advise IS 'the indexes that would gain from our methods, with the DDL that moves them';
