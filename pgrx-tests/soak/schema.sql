-- A batch is written whole, so its version and its number of rows say all about it.
CREATE EXTENSION amcheck;
CREATE TABLE parents (id int PRIMARY KEY);
INSERT INTO parents SELECT generate_series(0, 499);
CREATE TABLE t (
    id int8 CONSTRAINT by_id PRIMARY KEY, batch int, version int, k int, span int4range, tags int[], filler text,
    parent int REFERENCES parents INITIALLY DEFERRED,
    CONSTRAINT by_span EXCLUDE USING brisk_gist (id WITH =, span WITH &&));
CREATE TABLE u (LIKE t, CONSTRAINT u_by_id PRIMARY KEY (id), FOREIGN KEY (parent) REFERENCES parents);
CREATE INDEX ON t (parent);
CREATE INDEX ON u (parent);
CREATE INDEX by_k ON t USING brisk_gist (k, span);
CREATE INDEX by_tags ON t USING brisk_gin (tags) WITH (gin_pending_list_limit = 64);
-- No query scans this one, so none of its entries is ever marked dead.
CREATE INDEX u_by_span ON u USING brisk_gist ((-k), (span + span));
CREATE INDEX u_by_k ON u (k);
CREATE INDEX u_by_tags ON u USING brisk_gin (tags) WITH (gin_pending_list_limit = 64);
SELECT brisk.cache(name::regclass, '{id, batch, version, k}') FROM unnest('{t, u}'::text[]) name;

CREATE FUNCTION generate(batch int, version int, count int) RETURNS SETOF t LANGUAGE sql AS $$
    SELECT batch * 1000::int8 + i, batch, version, h % 5000, int4range(h % 9000, h % 9000 + 40),
           ARRAY[h % 5, 10 + h % 3000, 10 + version % 3000], repeat('x', 60), (version * 7 + i % 3) % 500
    FROM generate_series(1, count) i, LATERAL (SELECT hashint4(version * 1000 + i) & 16777215) s(h) $$;
