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
COMMENT ON FUNCTION brisk.mirror IS 'makes other extensions'' operator classes usable with our methods';
