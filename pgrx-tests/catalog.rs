//! What CREATE EXTENSION leaves in the catalogs.

#[pgrx::pg_schema]
mod tests {
    use pgrx::prelude::*;

    fn names(query: &str) -> Option<String> {
        Spi::get_one(&format!("SELECT string_agg(name::text, ', ') FROM ({query}) q(name)"))
            .unwrap()
    }

    #[pg_test]
    fn opclasses_are_valid() {
        let ours = "SELECT opcname FROM pg_opclass c JOIN pg_am ON pg_am.oid = opcmethod
                    WHERE (amname ~ '^brisk_' OR opcnamespace = 'brisk'::regnamespace)";
        assert!(names(ours).is_some_and(|names| names.contains("uuid_ops")));
        assert_eq!(names(&format!("{ours} AND NOT amvalidate(c.oid)")), None);
    }

    #[pg_test]
    fn validation_notices_a_missing_function() {
        Spi::run(
            "CREATE OPERATOR CLASS incomplete FOR TYPE int4 USING brisk_gist AS OPERATOR 18 =,
             FUNCTION 1 brisk.key_consistent(internal, int4, int2, oid, internal)",
        )
        .unwrap();
        let valid = "SELECT amvalidate(oid) FROM pg_opclass WHERE opcname = 'incomplete'";
        assert_eq!(Spi::get_one(valid), Ok(Some(false)));
    }

    #[pg_test]
    fn stock_gist_gets_no_new_defaults() {
        let defaults = "SELECT opcname FROM pg_opclass JOIN pg_am ON pg_am.oid = opcmethod
                        WHERE amname = 'gist' AND opcdefault AND opcnamespace = 'brisk'::regnamespace";
        assert_eq!(names(defaults), None);
    }

    #[pg_test]
    fn every_default_of_btree_gist_has_ours() {
        Spi::run(
            "CREATE EXTENSION btree_gist;
             DO $$ DECLARE type regtype; BEGIN
                 FOR type IN SELECT opcintype FROM pg_opclass JOIN pg_am ON pg_am.oid = opcmethod
                             WHERE amname = 'gist' AND opcdefault AND opcintype::regtype::text !~ '^any'
                 LOOP
                     EXECUTE format('CREATE TABLE %I (x %s); CREATE INDEX ON %1$I USING brisk_gist (x)',
                                    'of ' || type, type);
                 END LOOP;
             END $$",
        )
        .unwrap();
        let indexes = "SELECT count(*) FROM pg_indexes WHERE indexdef ~ 'brisk_gist'";
        assert!(Spi::get_one::<i64>(indexes).unwrap() >= Some(30));
    }
}
