-- The server puts our schema on the search path, and anyone may have made that schema beforehand.
SET LOCAL search_path = pg_catalog, pg_temp;

DO $guard$
DECLARE
    schema CONSTANT oid := 'brisk'::regnamespace;
    role text;
    faults text;
BEGIN
    -- This fails if the schema has changed since the transaction's snapshot, and keeps it as it is.
    PERFORM FROM pg_namespace WHERE oid = schema FOR SHARE;
    IF NOT FOUND THEN
        RAISE serialization_failure USING MESSAGE = 'schema "brisk" was created after this transaction began',
            HINT = 'Run the command in a new transaction.';
    END IF;

    -- A schema that the server has just made for us gets the superuser's default privileges.
    FOR role IN
        SELECT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END
        FROM pg_namespace made, pg_default_acl, aclexplode(defaclacl) acl
        WHERE made.oid = schema AND age(made.xmin) <= 0 AND grantee <> nspowner
          AND (defaclrole, defaclobjtype, privilege_type) = (nspowner, 'n', 'CREATE')
    LOOP
        EXECUTE format('REVOKE CREATE ON SCHEMA brisk FROM %s CASCADE', role);
    END LOOP;

    SELECT string_agg(fault, ' ') INTO faults FROM (
        SELECT format(CASE who WHEN 0 THEN 'Every role %2$s.' ELSE 'Role %s %s.' END, who::regrole, what) FROM (
            SELECT nspowner, 'owns it' FROM pg_namespace WHERE oid = schema
            UNION ALL
            SELECT grantee, 'may create objects in it' FROM pg_namespace, aclexplode(nspacl)
            WHERE oid = schema AND privilege_type = 'CREATE' AND grantee <> nspowner
            UNION ALL
            SELECT owner, 'owns ' || pg_describe_object(tableoid, oid, 0) FROM (
                SELECT tableoid, oid, proowner, pronamespace FROM pg_proc UNION ALL
                SELECT tableoid, oid, oprowner, oprnamespace FROM pg_operator UNION ALL
                SELECT tableoid, oid, relowner, relnamespace FROM pg_class UNION ALL
                SELECT tableoid, oid, typowner, typnamespace FROM pg_type UNION ALL
                SELECT tableoid, oid, opcowner, opcnamespace FROM pg_opclass UNION ALL
                SELECT tableoid, oid, opfowner, opfnamespace FROM pg_opfamily UNION ALL
                SELECT tableoid, oid, collowner, collnamespace FROM pg_collation
            ) objects(tableoid, oid, owner, namespace) WHERE namespace = schema
        ) powers(who, what)
        WHERE who NOT IN (SELECT oid FROM pg_roles WHERE rolsuper) LIMIT 10) listed(fault);
    IF faults IS NOT NULL THEN
        RAISE insufficient_privilege USING
            MESSAGE = 'schema "brisk" is controlled by a role that is not a superuser', DETAIL = faults,
            HINT = 'If pg_brisk is not installed, rename or drop the schema. If it is, that role may have run '
                   'code as a superuser: check that, give the schema to a superuser, revoke CREATE on it, and '
                   'remove what other roles own there.';
    END IF;
END
$guard$;

-- What our own method would gain over an index of a stock method, in a connection that has the library.
-- Empty if nothing.
CREATE FUNCTION brisk.gain(index oid) RETURNS text
    AS 'MODULE_PATHNAME', 'brisk_gain' LANGUAGE c STABLE STRICT;

CREATE OR REPLACE FUNCTION brisk.advise(leaving boolean DEFAULT false)
RETURNS TABLE (relation regclass, index regclass, kind text, reason text, move text[], move_back text[])
LANGUAGE sql STABLE STRICT SET search_path = pg_catalog, pg_temp
AS $$
    SELECT indrelid::regclass, indexrelid::regclass,
           CASE WHEN indisexclusion THEN 'exclusion constraint' ELSE 'index' END,
           CASE WHEN leaving THEN 'It needs pg_brisk.' ELSE brisk.gain(indexrelid) END,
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
               WHEN NOT pg_has_role(relowner, 'USAGE') OR relpersistence = 't' THEN false
               WHEN amname = 'gin' OR amname = 'gist' AND is_native THEN brisk.gain(indexrelid) <> '' END
      AND indisvalid AND NOT relispartition AND relpersistence <> 't' AND pg_has_role(relowner, 'USAGE')
      -- WITHOUT OVERLAPS takes only gist, and an extension's index is its script's to define.
      AND NOT indisunique
      AND NOT EXISTS (SELECT FROM pg_depend WHERE (classid, objid, deptype) = ('pg_class'::regclass, indrelid, 'e'))
    ORDER BY indrelid::regclass::text, relname
$$;

CREATE OR REPLACE FUNCTION brisk.mirror() RETURNS TABLE (kind text, name text, method text)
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
                         AND family.oid NOT IN (SELECT opcfamily FROM pg_opclass)) AS has_remains,
               -- Such a function turns a call into an index condition only for the method that it knows.
               (SELECT min(proname) FROM pg_proc
                WHERE prosupport::oid >= 16384 AND prorettype = 'bool'::regtype AND opcintype = ANY (proargtypes)
                  AND stock.amname = 'gist') AS supported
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
        IF item.supported IS NOT NULL THEN
            RAISE WARNING USING
                MESSAGE = format('some functions cannot use a %s index with operator class %s', item.method, item.name),
                DETAIL = format('The planner support of functions such as %I may know only the method gist, and a '
                                'query that calls one would then read the whole table.', item.supported),
                HINT = 'Keep such an index under gist.';
        END IF;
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
