-- One of everything that pg_brisk stores, under names that need quoting.
CREATE EXTENSION IF NOT EXISTS pg_brisk;
CREATE EXTENSION pg_trgm;
CREATE EXTENSION amcheck;
SELECT brisk.mirror();

CREATE SCHEMA "A;b";
CREATE TABLE "A;b"."T'1" (
    id int PRIMARY KEY, "Room" int, span int4range, tags int[], meta jsonb, word text, at point,
    EXCLUDE USING brisk_gist ("Room" WITH =, span WITH &&));
CREATE INDEX ON "A;b"."T'1" USING brisk_gist (word gist_trgm_ops);
CREATE INDEX ON "A;b"."T'1" USING brisk_gist (at);
CREATE INDEX ON "A;b"."T'1" USING gist ((-id) brisk.int4_ops);
CREATE INDEX ON "A;b"."T'1" USING brisk_gin (tags, meta jsonb_path_ops) WITH (gin_pending_list_limit = 256);
CREATE INDEX ON "A;b"."T'1" USING brisk_gin (word gin_trgm_ops);
SELECT brisk.cache('"A;b"."T''1"', '{id, Room}');

CREATE VIEW t AS TABLE "A;b"."T'1";
CREATE FUNCTION generate(first int, last int) RETURNS SETOF t LANGUAGE sql AS $$
    SELECT i, i % 100, int4range(i, i + 50), ARRAY[i % 7, i % 1000], jsonb_build_object('k', i % 300),
           left(md5(i::text), 12), point(i % 89, i % 97)
    FROM generate_series(first, last) i $$;
