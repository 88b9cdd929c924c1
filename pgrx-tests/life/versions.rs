//! The extension's versions.

use std::fs;
use std::path::Path;

use super::{PRELOAD, SCHEMA, Server, check, fill};

/// A digest of our objects. The copies of core's classes are left out, since they follow the server,
/// and so is the test build's schema.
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
    WHERE extname = 'pg_brisk' AND coalesce(object.schema, 'brisk') = 'brisk' AND object.type NOT IN ('type', 'schema')";

/// The bodies that are stored parsed. Each version of the server prints them in its own way, so no digest has them.
const BODIES: &str = "
    SELECT pg_get_function_sqlbody(oid) FROM pg_proc
    WHERE pronamespace = 'brisk'::regnamespace AND prosqlbody IS NOT NULL ORDER BY proname";

/// A released line never changes. Other objects need a new version, and a script that updates to it.
const RELEASED: [(&str, &str); 3] = [
    ("0.1.0", "795e67841a6c3164d113cccaf14f8984"),
    ("0.1.1", "a74d8201df1a5adcab213f6ceb1617c5"),
    ("0.1.2", "6203d8fd55efad25345030db9b5e52d8"),
];

/// Gives the server the script of an earlier version, which is no longer installed with the library.
pub fn install_script(server: &mut Server, version: &str) {
    let name = format!("pg_brisk--{version}.sql");
    let shared = server.run("SELECT setting FROM pg_config WHERE name = 'SHAREDIR'").remove(0);
    let kept = Path::new(env!("CARGO_MANIFEST_DIR")).join("pgrx-tests/life").join(&name);
    // Another test's server may be reading it.
    let (folder, draft) = (Path::new(&shared).join("extension"), format!("draft{}", server.pid()));
    fs::copy(kept, folder.join(&draft)).unwrap();
    fs::rename(folder.join(draft), folder.join(name)).unwrap();
}

#[test]
fn each_version_has_its_objects_and_updates_to_a_fresh_install() {
    let objects = |server: &mut Server| [server.run(DIGEST), server.run(BODIES)].concat();
    let fresh = objects(&mut Server::new());
    assert_eq!(RELEASED.last(), Some(&(env!("CARGO_PKG_VERSION"), &*fresh[0])));
    for &(version, digest) in &RELEASED[..RELEASED.len() - 1] {
        let mut server = Server::with(&[PRELOAD]);
        install_script(&mut server, version);
        server.run(&format!(
            "DROP EXTENSION pg_brisk; CREATE EXTENSION pg_brisk VERSION '{version}'"
        ));
        assert_eq!(server.run(DIGEST), [digest], "{version}");
        server.run(SCHEMA);
        fill(&mut server);
        let answers = check(&mut server);

        server.run("ALTER EXTENSION pg_brisk UPDATE");
        assert_eq!(objects(&mut server), fresh, "from {version}");
        assert_eq!(check(&mut server), answers);
    }
}

#[test]
fn every_update_script_starts_by_guarding_the_schema() {
    let (folder, mut scripts) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("sql"), 0);
    let guard = fs::read_to_string(folder.join("schema.sql")).unwrap();
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.to_string_lossy().contains("pg_brisk--") {
            assert!(fs::read_to_string(&path).unwrap().starts_with(&guard), "{}", path.display());
            scripts += 1;
        }
    }
    assert_eq!(scripts, RELEASED.len() - 1);
}
