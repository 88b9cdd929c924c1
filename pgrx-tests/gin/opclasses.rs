//! Every operator of every class against a sequential scan, wherever the rows' keys are.

use super::{BITMAP, Server, listed, merge_partly};

const ROWS: usize = 1500;

struct Class<'a> {
    /// The index's column list, over `v`.
    columns: &'static str,
    /// A random value.
    value: &'static str,
    /// A condition, and a random operand for its `$`.
    conditions: &'a [(&'static str, &'static str)],
}

const HELPERS: &str = "
    CREATE EXTENSION pg_trgm; CREATE EXTENSION hstore; CREATE EXTENSION btree_gin; CREATE EXTENSION citext;
    CREATE SCHEMA ints; CREATE EXTENSION intarray SCHEMA ints; SELECT brisk.mirror();
    CREATE TYPE mood AS ENUM ('a', 'c');
    -- Low numbers are frequent, and high ones rare.
    CREATE FUNCTION n() RETURNS int LANGUAGE sql AS 'SELECT power(600, random())::int - 1';
    CREATE FUNCTION upto(int) RETURNS SETOF int LANGUAGE sql AS 'SELECT generate_series(1, (random() * $1)::int)';
    CREATE FUNCTION ns(int) RETURNS int[] LANGUAGE sql AS 'SELECT ARRAY(SELECT n() FROM upto($1))';
    CREATE FUNCTION holed(int) RETURNS int[] LANGUAGE sql AS 'SELECT array_replace(ns($1), 3, NULL)';
    CREATE FUNCTION word() RETURNS text LANGUAGE sql
        AS $$SELECT translate(n()::text, '0123456789', CASE WHEN random() < 0.8 THEN 'abcdéfghij' ELSE 'ABCDÉFGHIJ' END)$$;
    CREATE FUNCTION words(int) RETURNS text[] LANGUAGE sql AS 'SELECT ARRAY(SELECT word() FROM upto($1))';
    CREATE FUNCTION longs(int) RETURNS text[] LANGUAGE sql
        AS 'SELECT ARRAY(SELECT repeat(md5(''x''), n % 5 * 9) || n FROM unnest(ns($1)) n)';
    CREATE FUNCTION scaled(int) RETURNS numeric[] LANGUAGE sql
        AS 'SELECT ARRAY(SELECT round(n() - 2, (random() * 3)::int) FROM upto($1))';
    CREATE FUNCTION signed(int) RETURNS float8[] LANGUAGE sql
        AS $$SELECT ARRAY(SELECT nullif(n(), 4) * sign(random() - 0.5) * CASE WHEN random() < 0.05 THEN float8 'NaN' ELSE 1 END FROM upto($1))$$;
    CREATE FUNCTION document(int) RETURNS jsonb LANGUAGE sql AS $$
        SELECT coalesce(jsonb_object_agg(word(), CASE n() % 3 WHEN 0 THEN to_jsonb(scaled(2)) WHEN 1 THEN to_jsonb(n() % 4)
                                                               ELSE jsonb_build_object('k', word()) END), '{}') FROM upto($1)$$;
    CREATE FUNCTION formula(depth int, atom text) RETURNS text LANGUAGE plpgsql AS $$
    DECLARE leaf text; BEGIN
        IF depth = 0 OR random() < 0.2 THEN EXECUTE 'SELECT ' || atom INTO leaf; RETURN leaf; END IF;
        RETURN CASE WHEN random() < 0.25 THEN format('!(%s)', formula(depth - 1, atom))
               ELSE format('(%s %s %s)', formula(depth - 1, atom), (ARRAY['&', '|'])[1 + random()::int], formula(depth - 1, atom)) END;
    END $$";

macro_rules! array_conditions {
    ($operand:literal) => {
        &[
            ("v @> $", concat!($operand, "(2)")),
            ("v && $", concat!($operand, "(14)")),
            ("v <@ $", concat!($operand, "(40)")),
            ("v = $", concat!($operand, "(2)")),
        ]
    };
}

const JSON: &[(&str, &str)] = &[
    ("v @> $", "document(1)"),
    ("v @? $", "format('$.\"%s\"[*] ? (@ == %s)', word(), n())"),
    ("v @@ $", "format('$.\"%s\" == %s || !($.\"%s\".k == \"a\")', word(), n() % 4, word())"),
];

fn ask(server: &mut Server, queries: &[String]) {
    server.run("SELECT brisk.verify('ix')");
    let found: usize = queries.iter().map(|query| server.agrees(query, &BITMAP).len()).sum();
    assert!(found > 20, "the queries find too little to tell");
}

fn check(class: Class) {
    let mut server = Server::with(&["gin_pending_list_limit = 100MB"]);
    server.define_collations();
    server.run(HELPERS);
    server.run("ALTER TYPE mood ADD VALUE 'b' BEFORE 'c'");
    server.run(&format!(
        "CREATE TABLE source AS SELECT id, CASE WHEN id % 29 > 0 THEN {} END AS v FROM generate_series(1, {ROWS}) id;
         CREATE TABLE t AS TABLE source; CREATE INDEX ix ON t USING brisk_gin ({})",
        class.value, class.columns
    ));
    let mut queries = Vec::new();
    for &(condition, operand) in class.conditions {
        let operands =
            server.run(&format!("SELECT quote_nullable({operand}) FROM generate_series(1, 12)"));
        let conditions: Vec<_> = operands
            .iter()
            .filter(|text| *text != "NULL")
            .map(|text| condition.replace('$', text))
            .collect();
        // The planner knows that a value cannot equal two others, and would scan nothing.
        let paired = if condition == "v = $" { &[] } else { &conditions[..] };
        let pairs = paired.chunks(4).map(|some| some[..some.len().min(2)].join(" AND "));
        queries.extend(
            conditions
                .iter()
                .cloned()
                .chain(pairs)
                .map(|condition| format!("SELECT id FROM t WHERE {condition}")),
        );
    }
    let keys = server.inspect("ix", "entries");
    ask(&mut server, &queries);

    server.run(&listed("TRUNCATE t; INSERT INTO t TABLE source"));
    assert!(server.inspect("ix", "entries") == 0.0 && server.inspect("ix", "pending_pages") > 0.0);
    ask(&mut server, &queries);
    merge_partly(&mut server, keys as usize);
    ask(&mut server, &queries);

    // Through a statement's list, which spills, into a tree that has most of the keys.
    server.run("SET brisk.batch_mem = '64kB'");
    let twice = "INSERT INTO t SELECT id, v FROM source, generate_series(1, 2)";
    assert_eq!(server.counts("gin_batches_merged", twice), 1);
    ask(&mut server, &queries);
    server.run("RESET brisk.batch_mem; DELETE FROM t WHERE id % 3 = 0");
    server.run("VACUUM t");
    assert_eq!(
        (server.inspect("ix", "entries"), server.inspect("ix", "pending_pages")),
        (keys, 0.0)
    );
    ask(&mut server, &queries);
}

macro_rules! classes {
    ($($name:ident: $columns:literal, $value:literal, $conditions:expr;)+) => {$(
        #[test]
        fn $name() {
            check(Class { columns: $columns, value: $value, conditions: $conditions });
        }
    )+};
}

classes! {
    integer_arrays: "v", "holed(8)", array_conditions!("holed");
    numeric_arrays: "v", "scaled(8)", array_conditions!("scaled");
    float_arrays: "v", "signed(8)", array_conditions!("signed");
    collated_arrays: "v", "words(8) COLLATE english", array_conditions!("words");
    libc_collated_arrays: "v", "words(8) COLLATE libc_english", array_conditions!("words");
    nondeterministic_arrays: "v", "words(8) COLLATE folding", array_conditions!("words");
    citext_arrays: "v", "words(8)::citext[]", array_conditions!("words");
    long_keys: "v", "longs(4)", array_conditions!("longs");
    tsvector: "v", "setweight(to_tsvector('simple', array_to_string(words(12), ' ')), (ARRAY['A', 'D'])[1 + id % 2]::\"char\")", &[
        ("v @@ $::tsquery", "formula(4, 'lower(word())')"),
        ("v @@ $::tsquery", "formula(2, $$lower(word()) || (ARRAY[':*', ':A', ':*D'])[1 + n() % 3]$$)"),
        ("v @@ $::tsquery", "lower(word() || ' <-> !' || word())"),
    ];
    jsonb_ops: "v", "document(5)", &[JSON[0], JSON[1], ("v ? $", "word()"), ("v ?| $", "words(3)"), ("v ?& $", "words(2)")];
    jsonb_path_ops: "v jsonb_path_ops", "document(5)", JSON;
    trigrams: "v gin_trgm_ops", "array_to_string(words(6), ' ')", &[
        ("v LIKE $", "'%' || word() || '%'"),
        ("v ILIKE $", "word() || ' ' || word() || '%'"),
        ("v ~ $", "format('(%s|%s) +%s', word(), word(), word())"),
        ("v % $", "array_to_string(words(3), ' ')"),
        ("v %> $", "word()"),
        ("v = $", "word()"),
    ];
    intarray: "v ints.gin__int_ops", "ns(8)", &[
        ("v OPERATOR(ints.@>) $::int[]", "ns(2)"),
        ("v OPERATOR(ints.&&) $::int[]", "ns(5)"),
        ("v OPERATOR(ints.<@) $::int[]", "ns(40)"),
        ("v OPERATOR(ints.@@) $", "formula(4, 'n()')"),
    ];
    hstore: "v", "hstore(ARRAY[word(), word(), word()], ARRAY[word(), NULL, 'x'])", &[
        ("v @> $", "hstore(word(), nullif(word(), 'b'))"), ("v ? $", "word()"), ("v ?| $", "words(3)"), ("v ?& $", "words(2)"),
    ];
    scalars_in_several_columns: "v, (v::int2), (v::text), (('{a,b,c}'::mood[])[1 + id % 3]), (ARRAY[id % 50])", "round(n(), id % 3)", &[
        ("v < $", "n()"),
        ("v >= $ AND ARRAY[id % 50] && '{1,2,3,4,5}'", "n()"),
        ("v = ANY ($)", "scaled(4)"),
        ("v::int2 <= $", "n()"),
        ("v::text > $ AND ARRAY[id % 50] @> '{}'", "n()"),
        ("('{a,b,c}'::mood[])[1 + id % 3] < $", "('{a,b,c}'::mood[])[1 + n() % 3]"),
    ];
}
