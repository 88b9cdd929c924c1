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
