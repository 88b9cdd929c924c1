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

CREATE OR REPLACE FUNCTION brisk.move_statements(index oid, method name) RETURNS text[]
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
