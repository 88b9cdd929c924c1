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
