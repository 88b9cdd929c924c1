-- Tables with the same columns, each of which takes inserts in another way.
CREATE TABLE shape (id int NOT NULL, k int CHECK (k >= 0), t text);
CREATE TABLE parent AS SELECT generate_series(0, 1023) AS k;
ALTER TABLE parent ADD PRIMARY KEY (k);
CREATE TABLE log (entry text);

CREATE TABLE plain (LIKE shape INCLUDING CONSTRAINTS, PRIMARY KEY (id));
CREATE TABLE varied (LIKE plain INCLUDING ALL);
CREATE TABLE child (LIKE plain INCLUDING ALL, FOREIGN KEY (k) REFERENCES parent);
CREATE TABLE before_row (LIKE plain INCLUDING ALL);
CREATE TABLE after_row (LIKE plain INCLUDING ALL);
CREATE TABLE by_statement (LIKE plain INCLUDING ALL);
CREATE TABLE excluding (LIKE plain INCLUDING ALL, EXCLUDE (t WITH =));
CREATE TABLE deferring (LIKE plain INCLUDING ALL, UNIQUE (t) DEFERRABLE);
CREATE UNLOGGED TABLE unlogged (LIKE plain INCLUDING ALL, UNIQUE (t));

CREATE TABLE parted (LIKE plain INCLUDING ALL) PARTITION BY RANGE (id);
CREATE TABLE low PARTITION OF parted FOR VALUES FROM (0) TO (400000);
CREATE TABLE turned (t text, k int CONSTRAINT shape_k_check CHECK (k >= 0), id int NOT NULL);
ALTER TABLE parted ATTACH PARTITION turned FOR VALUES FROM (400000) TO (990000);
CREATE TABLE high PARTITION OF parted FOR VALUES FROM (990000) TO (MAXVALUE) PARTITION BY HASH (id);
CREATE TABLE even PARTITION OF high FOR VALUES WITH (MODULUS 2, REMAINDER 0);
CREATE TABLE odd PARTITION OF high FOR VALUES WITH (MODULUS 2, REMAINDER 1);

DO $$ DECLARE name text; BEGIN
    FOREACH name IN ARRAY '{plain,varied,child,before_row,after_row,by_statement,excluding,deferring,
                            unlogged,parted}'::text[] LOOP
        EXECUTE format('CREATE INDEX ON %I (k); CREATE INDEX ON %1$I (t DESC NULLS LAST, k)', name);
    END LOOP;
END $$;
CREATE INDEX ON varied (upper(t)) INCLUDE (id) WHERE k % 2 = 0;
CREATE INDEX ON varied ((ARRAY[k, id]));

-- Each of these finds rows through an index, and so shows whether their entries are there.
CREATE FUNCTION seen(target regclass, key int) RETURNS bigint VOLATILE LANGUAGE plpgsql AS $$
DECLARE count bigint; BEGIN
    EXECUTE format('SELECT count(*) FROM %s WHERE k = $1', target) INTO count USING key;
    RETURN count;
END $$;
CREATE FUNCTION seen_or_not(target regclass, key int) RETURNS bigint VOLATILE LANGUAGE plpgsql AS $$
BEGIN
    RETURN seen(target, key) / (key % 2);
EXCEPTION WHEN OTHERS THEN
    RETURN -1;
END $$;
CREATE FUNCTION seen_indirectly(target regclass, key int) RETURNS bigint STABLE LANGUAGE plpgsql AS $$
BEGIN RETURN (SELECT seen(target, key) FROM parent WHERE k = 0); END $$;
CREATE FUNCTION seen_before(target regclass, key int) RETURNS bigint STABLE LANGUAGE plpgsql AS $$
DECLARE count bigint; BEGIN
    EXECUTE format('SELECT count(*) FROM %s WHERE k = $1', target) INTO count USING key;
    RETURN count;
END $$;
CREATE FUNCTION seen_and_changed(target regclass, key int) RETURNS bigint VOLATILE LANGUAGE plpgsql AS $$
DECLARE count bigint; BEGIN
    EXECUTE format('UPDATE %s SET k = (k + 1) %% 1024 WHERE k = $1', target) USING key;
    GET DIAGNOSTICS count = ROW_COUNT;
    RETURN count;
END $$;

CREATE FUNCTION note_row() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    IF NEW.id % 16 = 0 THEN
        INSERT INTO log VALUES (concat_ws(' ', TG_NAME, NEW.id, seen(TG_RELID, NEW.k)));
    END IF;
    RETURN NEW;
END $$;
CREATE FUNCTION note_statement() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    INSERT INTO log SELECT concat_ws(' ', TG_NAME, TG_OP, sum(seen(TG_RELID, k))) FROM parent WHERE k < 20;
    RETURN NULL;
END $$;
CREATE FUNCTION pass_on() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    INSERT INTO plain VALUES (NEW.*);
    RETURN NEW;
END $$;

CREATE TRIGGER early BEFORE INSERT ON before_row FOR EACH ROW EXECUTE FUNCTION note_row();
CREATE TRIGGER in_partition BEFORE INSERT ON odd FOR EACH ROW WHEN (NEW.k < 0) EXECUTE FUNCTION note_row();
CREATE TRIGGER after_partition AFTER INSERT ON even FOR EACH ROW EXECUTE FUNCTION note_row();
CREATE TRIGGER late AFTER INSERT OR UPDATE ON after_row FOR EACH ROW EXECUTE FUNCTION note_row();
CREATE CONSTRAINT TRIGGER last AFTER INSERT ON after_row INITIALLY DEFERRED
    FOR EACH ROW EXECUTE FUNCTION note_row();
CREATE TRIGGER opening BEFORE INSERT OR UPDATE ON by_statement EXECUTE FUNCTION note_statement();
CREATE TRIGGER closing AFTER INSERT ON by_statement REFERENCING NEW TABLE AS fresh
    EXECUTE FUNCTION note_statement();
CREATE VIEW instead AS TABLE plain;
CREATE TRIGGER instead INSTEAD OF INSERT ON instead FOR EACH ROW EXECUTE FUNCTION pass_on();
CREATE VIEW checked AS SELECT * FROM plain WHERE k < 1024 WITH CHECK OPTION;
