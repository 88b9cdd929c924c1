//! Every operator of every type against a sequential scan, on seeded values and on edge values.

use super::{Plan, Server, Session};

const ROWS: usize = 2500;
const COMPARISONS: [&str; 6] = ["<", "<=", "=", ">=", ">", "<>"];
const RANGE_OPERATORS: [&str; 8] = ["<<", "&<", "&&", "&>", ">>", "-|-", "@>", "<@"];

const PRELUDE: &str = "
    SET search_path = public, brisk;
    CREATE FUNCTION r(n numeric) RETURNS bigint VOLATILE RETURN floor(random()::numeric * n);
    CREATE FUNCTION noise(n int) RETURNS text VOLATILE
        RETURN (SELECT left(string_agg(md5(random()::text), ''), n) FROM generate_series(0, n / 32));
    CREATE FUNCTION word() RETURNS text VOLATILE
        RETURN CASE r(12) WHEN 0 THEN repeat('shared prefix ', 10) WHEN 1 THEN repeat('é', 700) ELSE '' END
               || translate(noise(r(5)::int), '0123456789', 'AÁáBéE -Zß');";

/// The same rows under each way of making an index.
const TABLES: [&str; 5] = ["built", "inserted", "core_inserted", "stock_built", "stock_inserted"];

struct Subject(Server);

impl Subject {
    fn new() -> Self {
        Self::after("")
    }

    fn after(setup: &str) -> Self {
        let mut server = Server::new();
        server.define_collations();
        server.run(PRELUDE);
        // That leaves the stock indexes to core, which calls our support functions.
        server.run("SET brisk.enable_stock_gist = off");
        server.run(setup);
        Self(server)
    }

    /// Makes `src(x)`, and `operands(x)` with the edges, values that occur and values that may not.
    fn fill(mut self, column: &str, draw: &str, edges: &str) -> Self {
        let base = column.split(" COLLATE").next().unwrap();
        self.0.run(&format!(
            "CREATE TABLE src (x {column}); CREATE TABLE operands (LIKE src);
             INSERT INTO operands SELECT x::{base} FROM unnest(ARRAY[NULL, {edges}]::text[]) x;
             INSERT INTO src SELECT * FROM (
                 SELECT ({draw})::{base} FROM generate_series(1, {ROWS})
                 UNION ALL SELECT x FROM operands, generate_series(1, 3)) s ORDER BY random();
             INSERT INTO operands (SELECT x FROM src LIMIT 4)
                 UNION ALL SELECT ({draw})::{base} FROM generate_series(1, 4)"
        ));
        self
    }

    fn index(mut self, opclass: &str) -> Self {
        let server = &mut self.0;
        for table in TABLES {
            server.run(&format!("CREATE TABLE {table} (LIKE src)"));
            let method = match table.starts_with("stock") {
                true => format!("gist (x brisk.{opclass}_ops)"),
                false => "brisk_gist (x)".into(),
            };
            let index =
                format!("CREATE INDEX {table}_ix ON {table} USING {method} WITH (fillfactor = 20)");
            let rows = format!("INSERT INTO {table} TABLE src");
            server.run(&format!("SET brisk.enable_gist_insert = {}", table != "core_inserted"));
            let (first, second, counter) = match table {
                "built" => (rows, index, Some("gist_builds")),
                "inserted" => (index, rows, Some("gist_inserts")),
                "core_inserted" => (index, rows, Some("gist_core_inserts")),
                "stock_built" => (rows, index, None),
                _ => (index, rows, None),
            };
            server.run(&first);
            let raised = server.counts(counter.unwrap_or("gist_builds"), &second);
            assert_eq!(raised > 0, counter.is_some(), "{counter:?} for {table}");
            server.run(&format!("SELECT brisk.verify('{table}_ix')"));
            assert!(server.inspect(&format!("{table}_ix"), "depth") >= 2.0);
        }
        server.run("VACUUM ANALYZE");
        self
    }

    /// Checks `x operator o.x` for each row `o` of `operands`, and for all of them as an array.
    fn operators(mut self, operators: &[&str], operands: &str) -> Self {
        let returns_values =
            !self.0.value("SELECT pg_typeof(x) FROM src LIMIT 1").contains("multi");
        for operator in operators {
            let digest = "SELECT count(*) || ' rows, ' || sum(hashtextextended(x::text COLLATE \"C\", 0)) FROM {table}";
            let single = format!(
                "SELECT left(o.x::text, 60), ({digest} t WHERE t.x {operator} o.x) FROM ({operands}) o(x)"
            );
            let list = format!(
                "{digest} WHERE x {operator} ANY (ARRAY(SELECT * FROM ({operands}) o OFFSET 3))"
            );
            self.on_all_tables(&single, if returns_values { &Plan::ALL } else { &Plan::WITH_HEAP });
            self.on_all_tables(&list, &[Plan::Bitmap]);
        }
        self
    }

    fn on_all_tables(&mut self, query: &str, stock_plans: &[Plan]) {
        let on = |table| query.replace("{table}", table);
        let expected = self.0.answer(Plan::Sequential, &on("src"));
        let gives =
            |session: &mut Session, table, plans| session.gives(&on(table), plans, &expected);
        self.0.with_both_scans(|session| {
            gives(session, "built", &Plan::ALL);
            gives(session, "inserted", &Plan::ALL);
            gives(session, "core_inserted", &[Plan::Plain]);
        });
        gives(&mut self.0, "stock_built", stock_plans);
        gives(&mut self.0, "stock_inserted", &stock_plans[..1]);
    }

    fn comparisons(self) -> Self {
        self.operators(&COMPARISONS, "TABLE operands")
    }

    /// Checks nearest-first scans over the values that meet `condition`, so that none overflows.
    fn distances(mut self, condition: &str) -> Self {
        let list = |table| {
            format!(
                "ARRAY(SELECT x <-> o.x FROM {table} WHERE x IS NULL OR {condition} ORDER BY x <-> o.x)"
            )
        };
        self.0.prefer(Plan::Sequential);
        self.0.run(&format!(
            "CREATE TABLE nearest AS SELECT x, {} AS list FROM operands o WHERE x IS NULL OR {condition}",
            list("src")
        ));
        assert!(self.0.holds("SELECT min(cardinality(list)) > 500 FROM nearest"));
        // Equal intervals may print differently, so the server compares the lists.
        let wrong = |table| format!("SELECT x FROM nearest o WHERE list <> {}", list(table));
        self.0.with_both_scans(|session| {
            for table in TABLES {
                session.gives(&wrong(table), &[Plan::Plain, Plan::IndexOnly], &[]);
            }
        });
        self
    }
}

fn scalar(name: &str, draw: &str, edges: &str) -> Subject {
    Subject::new().fill(name, draw, edges).index(name).comparisons()
}

#[test]
fn bool() {
    scalar("bool", "r(2) = 0", "'t', 'f', 't', 'f'");
}

fn integer(name: &str, bits: u32) {
    let limit = 1_i128 << (bits - 1);
    let draw = format!("CASE r(3) WHEN 0 THEN r({limit}) - r({limit}) ELSE r(600) - 300 END");
    let mut subject =
        scalar(name, &draw, &format!("'{}', '{}', '0', '-1', '255', '256'", -limit, limit - 1));
    for other in [16, 32, 64].into_iter().filter(|&other| other != bits) {
        let reach = 1_i128 << (other - 1);
        let values =
            [-reach, reach - 1, -limit - 1, -limit, limit - 1, limit, 2 * limit + 12, 12, -7];
        let values: Vec<_> =
            values.iter().filter(|value| (-reach..reach).contains(value)).collect();
        subject = subject.operators(
            &COMPARISONS,
            &format!("SELECT unnest(ARRAY{values:?}::int{}[])", other / 8),
        );
    }
    subject.distances(&format!("x BETWEEN {} AND {}", 1 - limit / 2, limit / 2 - 1));
}

#[test]
fn int2() {
    integer("int2", 16);
}

#[test]
fn int4() {
    integer("int4", 32);
}

#[test]
fn int8() {
    integer("int8", 64);
}

const FLOAT_EDGES: &str =
    "'NaN', '-NaN', 'Infinity', '-Infinity', '0', '-0', '0.1', '1e-45', '-3.4e38', '3.4e38'";
const FLOAT_DRAW: &str = "(r(400) - 200) / 10.0 * 10 ^ (r(3) * 9)";

#[test]
fn float4() {
    let doubles = format!(
        "SELECT unnest(ARRAY[{FLOAT_EDGES}, '1e300', '-1e300', '1e-300', '-1e-300', '0.5']::float8[])"
    );
    scalar("float4", FLOAT_DRAW, FLOAT_EDGES)
        .operators(&COMPARISONS, &doubles)
        .distances("abs(x) NOT BETWEEN 1e38 AND 1e39");
}

#[test]
fn float8() {
    scalar("float8", FLOAT_DRAW, &format!("{FLOAT_EDGES}, '5e-324', '1.7e308'"))
        .operators(&COMPARISONS, &format!("SELECT unnest(ARRAY[{FLOAT_EDGES}, '0.5']::float4[])"))
        .distances("x <> 1.7e308");
}

const NUMERIC_DRAW: &str = "round((r(2000) - 1000) * 10.0 ^ (r(13) - 6), r(9)::int)";

#[test]
fn numeric() {
    let edges = "'NaN', 'Infinity', '-Infinity', '0', '0.000', '-1', '-1.0001', '9999', '10000', '1e3000', '-1e-3000',
                 repeat('7', 900), repeat('7', 899) || '8', '-' || repeat('7', 900), '-' || repeat('9', 900)";
    scalar("numeric", NUMERIC_DRAW, edges);
}

#[test]
fn money() {
    scalar(
        "money",
        "(r(90000) - 45000) / 100.0",
        "'-92233720368547758.08', '92233720368547758.07', '0', '0.01'",
    )
    .distances("x BETWEEN '-1000000' AND '1000000'");
}

#[test]
fn oid() {
    scalar("oid", "r(4294967296)", "'0', '2147483647', '2147483648', '4294967295'")
        .distances("true");
}

#[test]
fn date() {
    let edges =
        "'infinity', '-infinity', '4714-11-24 BC', '5874897-12-31', '2000-01-01', '1999-12-31'";
    scalar("date", "date '1998-01-01' + r(1500)::int", edges).distances("true");
}

#[test]
fn time() {
    scalar(
        "time",
        "time '0:00' + r(86400) * interval '1s'",
        "'0:00', '24:00', '23:59:59.999999', '12:00'",
    )
    .distances("true");
}

#[test]
fn timetz() {
    let edges =
        "'0:00+15:59', '24:00-15:59', '12:00+00', '13:00+01', '11:00-01', '12:00:00.000001+00'";
    scalar(
        "timetz",
        "format('%s:%s0%s%s', r(24), r(6), (ARRAY['+', '-'])[1 + r(2)], r(13))",
        edges,
    );
}

const TIMESTAMP_DRAW: &str =
    "timestamp '1999-12-01' + r(3000) * interval '1 hour' + r(2) * interval '1 microsecond'";
const TIMESTAMP_EDGES: &str =
    "'infinity', '-infinity', '4714-11-25 BC', '294276-12-30', '2000-01-01'";

#[test]
fn timestamp() {
    scalar("timestamp", TIMESTAMP_DRAW, TIMESTAMP_EDGES).distances("true");
}

#[test]
fn timestamptz() {
    Subject::after("SET timezone = 'America/St_Johns'; SET datestyle = 'German'")
        .fill("timestamptz", TIMESTAMP_DRAW, TIMESTAMP_EDGES)
        .index("timestamptz")
        .comparisons()
        .distances("true");
}

#[test]
fn interval() {
    let mut subject = Subject::new();
    let mut edges = "'0', '1 mon', '30 days', '720 hours', '1 mon -30 days', '178000000 years', '-178000000 years',
                     '2147483647 days 2562047788 hours', '-1 microsecond'"
        .to_owned();
    if subject.0.major() >= 17 {
        edges += ", 'infinity', '-infinity'";
    }
    subject
        .fill(
            "interval",
            "make_interval(0, r(7)::int - 3, 0, r(80)::int - 40, r(60)::int - 30)",
            &edges,
        )
        .index("interval")
        .comparisons()
        .distances("(NOT isfinite(x) OR x BETWEEN '-1000 years' AND '1000 years')");
}

/// The long ones are stored compressed, out of line, or both.
const TEXT_EDGES: &str = "'', ' ', 'a', 'a ', 'A', 'á', E'a\\u0301', E'a\\t', E'\\U0010FFFF', repeat('z', 126),
    repeat('z', 127), repeat('ab', 20000), repeat('ab', 20000) || 'c', noise(2600), 'b' || repeat(' ', 300)";

fn text(column: &str, opclass: &str) {
    Subject::new().fill(column, "word()", TEXT_EDGES).index(opclass).comparisons();
}

#[test]
fn text_in_c() {
    text("text", "text");
}

#[test]
fn text_in_a_collation_of_the_c_library() {
    text("text COLLATE libc_english", "text");
}

#[test]
fn text_in_icu() {
    text("text COLLATE english", "text");
}

#[test]
fn text_in_a_nondeterministic_collation() {
    text("text COLLATE blind", "text");
}

#[test]
fn varchar_with_numbers_in_order() {
    text("varchar COLLATE counting", "varchar");
}

#[test]
fn bpchar_in_c() {
    text("bpchar", "bpchar");
}

#[test]
fn bpchar_in_a_nondeterministic_collation() {
    text("bpchar COLLATE blind", "bpchar");
}

#[test]
fn char_of_fixed_length() {
    let subject = Subject::new()
        .fill("char(8)", "noise(r(4)::int)", "'', 'a', E'a\\t', '12345678'")
        .index("bpchar");
    // A cast to text would drop the blanks.
    subject
        .comparisons()
        .0
        .agrees("SELECT x, octet_length(x) FROM built WHERE x < 'b'", &Plan::ALL);
}

#[test]
fn bytea() {
    let draw = "decode(repeat('ff', (r(9) / 8 * 90)::int) || translate(noise(2 * r(4)::int), '123456789a', '00000fffff'), 'hex')";
    scalar(
        "bytea",
        draw,
        r"'', '\x00', '\x0000', '\xff', '\x' || repeat('ff', 3000), '\x' || repeat('00', 3000), noise(2600)",
    );
}

#[test]
fn bit() {
    let edges = "repeat('0', 15), repeat('1', 15), '000000010000000', '000000100000000'";
    Subject::new().fill("bit(15)", "r(32768)", edges).index("bit").comparisons();
}

#[test]
fn varbit() {
    let edges =
        "'', '0', '00', '1', '10', '0000000', '00000000', repeat('1', 2000), repeat('0', 2000)";
    scalar("varbit", "substring(r(1048576)::bit(20) FOR r(21)::int)", edges);
}

#[test]
fn uuid() {
    let draw = "CASE r(2) WHEN 0 THEN noise(32) ELSE repeat('0', 29) || noise(3) END";
    scalar(
        "uuid",
        draw,
        "repeat('0', 32), repeat('f', 32), repeat('0', 16) || repeat('f', 16), repeat('8', 32)",
    );
}

#[test]
fn enum_with_labels_added_between_others() {
    let subject = Subject::after(
        "CREATE TYPE mood AS ENUM ('l0', 'l1', 'l2');
         DO $$ BEGIN FOR i IN 3..59 LOOP
             EXECUTE format('ALTER TYPE mood ADD VALUE ''l%s'' BEFORE ''l%s''', i, r(i));
         END LOOP; END $$",
    );
    let mut subject = subject
        .fill("mood", "'l' || r(60)", "'l0', 'l2', 'l59', 'l30'")
        .index("enum")
        .comparisons();
    // So many in one gap make the server renumber all labels.
    subject.0.run("DO $$ BEGIN FOR i IN 60..99 LOOP EXECUTE format('ALTER TYPE mood ADD VALUE ''l%s'' BEFORE ''l1''', i); END LOOP; END $$");
    for table in ["src"].iter().chain(&TABLES) {
        subject.0.run(&format!(
            "INSERT INTO {table} SELECT ('l' || i % 100)::mood FROM generate_series(1, 900) i"
        ));
    }
    subject.comparisons();
}

fn network(name: &str) {
    let draw = "CASE r(2) WHEN 0 THEN set_masklen(inet '10.0.0.0' + r(70000), 8 + r(25)::int)
                ELSE set_masklen(inet '2001:db8::' + r(70000), 104 + r(25)::int) END";
    let edges = "'0.0.0.0/0', '255.255.255.255', '::/0', '::', repeat('ffff:', 7) || 'ffff', '10.0.0.0/8', '10.0.0.0/9',
                 '10.0.128.0/17', '::ffff:10.0.0.1'";
    scalar(name, draw, edges).operators(&["<<", "<<=", ">>", ">>=", "&&"], "TABLE operands");
}

#[test]
fn inet() {
    network("inet");
}

#[test]
fn cidr() {
    network("cidr");
}

#[test]
fn macaddr() {
    scalar(
        "macaddr",
        "noise(2) || '00000000' || noise(2)",
        "repeat('0', 12), repeat('f', 12), '7fffffffffff', '800000000000'",
    );
}

#[test]
fn macaddr8() {
    scalar(
        "macaddr8",
        "noise(2) || '000000000000' || noise(2)",
        "repeat('0', 16), repeat('f', 16), repeat('8', 16), repeat('7', 16)",
    );
}

#[test]
fn domain_over_a_range() {
    Subject::after("CREATE DOMAIN \"Odd Span\" AS int4range")
        .fill(
            "\"Odd Span\"",
            "int4range(r(900)::int, 900 + r(50)::int)",
            "'empty', '(,)', '[1,2)', '[5,)'",
        )
        .index("range")
        .operators(&["&&", "@>", "<@"], "SELECT x::int4range FROM operands");
}

/// Checks a range type, and its multirange, whose bounds are `point` for `n` from 0 to 500.
fn ranges(setup: &str, name: &str, point: &str, edges: &str) {
    let multi = name.replace("range", "multirange");
    for is_multi in [false, true] {
        let mut subject = Subject::after(setup);
        let bound = subject.0.value(&format!(
            "SELECT rngsubtype::regtype FROM pg_range WHERE rngtypid = '{name}'::regtype"
        ));
        subject.0.run(&format!(
            "CREATE FUNCTION at(n int) RETURNS {bound} STRICT RETURN {point};
             CREATE FUNCTION span(lo int, length int) RETURNS {name} VOLATILE RETURN {name}(
                 at(CASE WHEN r(25) > 0 THEN lo END), at(CASE WHEN r(25) > 0 THEN lo + length END),
                 (ARRAY['[)', '[]', '(]', '()'])[1 + r(4)]);
             CREATE FUNCTION one() RETURNS {name} VOLATILE RETURN span(r(400)::int, r(r(r(100)))::int);
             CREATE FUNCTION many(count bigint) RETURNS {multi} VOLATILE
                 RETURN (SELECT coalesce(range_agg(one()), '{{}}') FROM generate_series(1, count));
             CREATE TABLE ones AS SELECT one() x FROM generate_series(1, 6) UNION ALL VALUES ('empty'::{name}), ('(,)');
             CREATE TABLE manys AS SELECT many(i % 4) x FROM generate_series(1, 8) i;
             CREATE TABLE points AS SELECT at(r(500)::int) FROM generate_series(1, 8)"
        ));
        let edges = format!("'empty', '(,)', {edges}");
        let subject = if is_multi {
            // The last one is too long to be stored whole.
            let long = format!(
                "(SELECT range_agg({name}(at(3 * i), at(3 * i + 1))) FROM generate_series(0, 160) i)::text"
            );
            let edges =
                format!("ARRAY(SELECT {multi}(x::{name})::text FROM unnest(ARRAY[{edges}]) x)");
            subject.0.run(&format!("CREATE TABLE edges AS SELECT {edges} || {long} AS list"));
            let count = subject.0.number("SELECT cardinality(list) FROM edges") as usize;
            let edges: Vec<_> =
                (1..=count).map(|at| format!("(SELECT list[{at}] FROM edges)")).collect();
            subject
                .fill(&multi, "many(r(4))", &edges.join(", "))
                .index("multirange")
                .operators(&RANGE_OPERATORS, "TABLE ones")
        } else {
            subject
                .fill(name, "one()", &edges)
                .index("range")
                .operators(&RANGE_OPERATORS, "TABLE manys")
        };
        subject
            .comparisons()
            .operators(&RANGE_OPERATORS, "TABLE operands")
            .operators(&["@>"], "TABLE points");
    }
}

#[test]
fn int4_ranges() {
    ranges(
        "",
        "int4range",
        "n - 200",
        "'[-2147483648,2147483647)', '(,-2147483648)', '[2147483647,)'",
    );
}

#[test]
fn int8_ranges() {
    ranges(
        "",
        "int8range",
        "n - 200 + 4294967296",
        "'[-9223372036854775808,0)', '[9223372036854775807,)'",
    );
}

#[test]
fn numeric_ranges() {
    let point = "round((n - 200) / 4.0, 2 + n % 3)";
    ranges(
        "",
        "numrange",
        point,
        "'[-Infinity,Infinity]', '(Infinity,NaN]', '[1.0,1.000]', '[0,' || repeat('7', 300) || ')'",
    );
}

#[test]
fn date_ranges() {
    ranges(
        "",
        "daterange",
        "date '1999-06-01' + n",
        "'[-infinity,infinity]', '[2000-01-01,infinity)', '(infinity,)', '(,-infinity)'",
    );
}

#[test]
fn timestamp_ranges() {
    ranges(
        "",
        "tsrange",
        "timestamp '1999-12-25' + n * interval '1 hour'",
        "'[-infinity,2000-01-01]', '[infinity,infinity]'",
    );
}

#[test]
fn timestamptz_ranges() {
    ranges(
        "",
        "tstzrange",
        "to_timestamp(n * 3600)",
        "'(-infinity,infinity)', '[1970-01-05,infinity)'",
    );
}

#[test]
fn ranges_of_floats() {
    let setup = "CREATE TYPE floatrange AS RANGE (subtype = float8)";
    ranges(setup, "floatrange", "(n - 200) / 8.0", "'[-0,0]', '[-Infinity,NaN]', '(,-0)'");
}

#[test]
fn ranges_of_collated_text() {
    let setup = "CREATE TYPE textrange AS RANGE (subtype = text, collation = english)";
    let point = "(ARRAY['a', 'B', 'c', 'D', 'é', 'F'])[1 + n / 100] || to_char(n, 'FM000')";
    ranges(
        setup,
        "textrange",
        point,
        "'[\"\",A]', format('[%s,%s)', repeat('a', 300), repeat('Z', 300))",
    );
}

#[test]
fn ranges_in_an_order_that_only_the_server_knows() {
    let setup = "CREATE TYPE lsnrange AS RANGE (subtype = pg_lsn)";
    ranges(setup, "lsnrange", "'0/0'::pg_lsn + n * 1000", "'[0/0,FFFFFFFF/0]'");
    let setup = "CREATE TYPE textrange AS RANGE (subtype = text, subtype_opclass = text_pattern_ops, collation = english)";
    ranges(
        setup,
        "textrange",
        "(ARRAY['B', 'D', 'F', 'a', 'c', 'é'])[1 + n / 100] || to_char(n, 'FM000')",
        "'[Z,a]'",
    );
}
