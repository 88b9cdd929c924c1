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

-- What our own method would gain over an index of a stock method, in a connection that has the library.
-- Empty if nothing.
CREATE FUNCTION brisk.gain(index oid) RETURNS text
    AS 'MODULE_PATHNAME', 'brisk_gain' LANGUAGE c STABLE STRICT;

CREATE FUNCTION brisk.advise(leaving boolean DEFAULT false)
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
COMMENT ON FUNCTION brisk.advise IS 'the indexes that would gain from our methods, with the DDL that moves them';
