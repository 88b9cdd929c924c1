//! The extension's versions.

use super::Server;

/// A digest of our objects. The copies of core's classes are left out, since they follow the server.
const DIGEST: &str = "
    SELECT md5(string_agg(line, ';' ORDER BY line)) FROM pg_extension e
    JOIN pg_depend ON (refclassid, refobjid, deptype) = ('pg_extension'::regclass, e.oid, 'e'),
    pg_identify_object(classid, objid, 0) object,
    concat(object.identity, CASE classid
        WHEN 'pg_proc'::regclass THEN
            (SELECT concat(pg_get_function_arguments(oid), pg_get_function_result(oid), prosrc, proconfig,
                           provolatile, proparallel, proisstrict, prosecdef) FROM pg_proc WHERE oid = objid)
        WHEN 'pg_class'::regclass THEN
            (SELECT string_agg(concat(attname, atttypid::regtype), ',' ORDER BY attnum)
             FROM pg_attribute WHERE attrelid = objid AND attnum > 0)
        WHEN 'pg_opfamily'::regclass THEN
            (SELECT string_agg(member, ',' ORDER BY member) FROM (
                SELECT concat(amopstrategy, amopopr::regoperator) FROM pg_amop WHERE amopfamily = objid UNION ALL
                SELECT concat(amprocnum, amproc::regprocedure) FROM pg_amproc WHERE amprocfamily = objid) m(member))
        END) line
    WHERE extname = 'pg_brisk' AND coalesce(object.schema, 'brisk') = 'brisk' AND object.type <> 'type'";

/// A released line never changes. Other objects need a new version, and a script that updates to it.
const RELEASED: [(&str, &str); 1] = [("0.1.0", "be435458ead0c4133dc667b005f00cc8")];

#[test]
fn each_version_has_its_objects_and_updates_to_a_fresh_install() {
    let mut server = Server::new();
    let fresh = server.run(DIGEST);
    assert_eq!(RELEASED.last(), Some(&(env!("CARGO_PKG_VERSION"), &*fresh[0])));
    for (version, digest) in RELEASED {
        server.run(&format!(
            "DROP EXTENSION pg_brisk; CREATE EXTENSION pg_brisk VERSION '{version}'"
        ));
        assert_eq!(server.run(DIGEST), [digest], "{version}");
        server.run("ALTER EXTENSION pg_brisk UPDATE");
        assert_eq!(server.run(DIGEST), fresh, "from {version}");
    }
}
