-- The server puts our schema on the search path, and anyone may have made that schema beforehand.
SET LOCAL search_path = pg_catalog, pg_temp;

DO $guard$
DECLARE
    faults text := (
        WITH schema AS (SELECT * FROM pg_namespace WHERE nspname = 'brisk'),
        ordinary AS (SELECT oid, format('Role %I', rolname) AS who FROM pg_roles WHERE NOT rolsuper
                     UNION ALL SELECT 0, 'Every role')
        SELECT string_agg(fault, ' ') FROM (
            SELECT who || ' owns it.' FROM schema JOIN ordinary ON ordinary.oid = nspowner
            UNION ALL
            SELECT who || ' may create objects in it.' FROM schema, aclexplode(nspacl) acl, ordinary
            WHERE (ordinary.oid, privilege_type) = (grantee, 'CREATE') AND grantee <> nspowner
            UNION ALL
            SELECT format('%s owns %s.', who, pg_describe_object(member.classid, member.objid, 0))
            FROM schema, pg_depend member, pg_shdepend owner, ordinary
            WHERE (member.refclassid, member.refobjid) = ('pg_namespace'::regclass, schema.oid)
              AND (owner.classid, owner.objid, owner.deptype, owner.refobjid) = (member.classid, member.objid, 'o', ordinary.oid)
              AND owner.dbid = (SELECT oid FROM pg_database WHERE datname = current_database())
            LIMIT 10) found(fault));
BEGIN
    IF faults IS NOT NULL THEN
        RAISE insufficient_privilege USING
            MESSAGE = 'schema "brisk" is controlled by a role that is not a superuser', DETAIL = faults,
            HINT = 'If pg_brisk is not installed, rename or drop the schema. If it is, that role may have run '
                   'code as a superuser: check that, give the schema to a superuser, revoke CREATE on it, and '
                   'remove what other roles own there.';
    END IF;
END
$guard$;
