-- Keys are byteas that name their own type, so most support functions serve every opclass.
CREATE FUNCTION brisk.key_union(internal, internal) RETURNS bytea
    AS 'MODULE_PATHNAME', 'brisk_key_union' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION brisk.key_penalty(internal, internal, internal) RETURNS internal
    AS 'MODULE_PATHNAME', 'brisk_key_penalty' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION brisk.key_picksplit(internal, internal) RETURNS internal
    AS 'MODULE_PATHNAME', 'brisk_key_picksplit' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION brisk.key_same(bytea, bytea, internal) RETURNS internal
    AS 'MODULE_PATHNAME', 'brisk_key_same' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION brisk.key_fetch(internal) RETURNS internal
    AS 'MODULE_PATHNAME', 'brisk_key_fetch' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION brisk.key_sortsupport(internal) RETURNS void
    AS 'MODULE_PATHNAME', 'brisk_key_sortsupport' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;

DO $install$
DECLARE
    in_c CONSTANT text := 'AS ''MODULE_PATHNAME'', %L LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE';
    class record;
    members text[];
    method text;
BEGIN
    -- `distance` is the result type of <->, and `peers` are the other types that it compares with.
    FOR class IN
        SELECT *, coalesce(declared, name)::regtype AS type FROM (VALUES
            ('bool',        NULL,            NULL,       NULL,      NULL),
            ('int2',        NULL,            'int2',     'integer', '{int4,int8}'::regtype[]),
            ('int4',        NULL,            'int4',     'integer', '{int2,int8}'),
            ('int8',        NULL,            'int8',     'integer', '{int2,int4}'),
            ('float4',      NULL,            'float4',   'float',   '{float8}'),
            ('float8',      NULL,            'float8',   'float',   '{float4}'),
            ('numeric',     NULL,            NULL,       NULL,      NULL),
            ('money',       NULL,            'money',    'money',   NULL),
            ('oid',         NULL,            'oid',      'oid',     NULL),
            ('date',        NULL,            'int4',     'integer', NULL),
            ('time',        NULL,            'interval', 'interval', NULL),
            ('timetz',      NULL,            NULL,       NULL,      NULL),
            ('timestamp',   NULL,            'interval', 'interval', NULL),
            ('timestamptz', NULL,            'interval', 'interval', NULL),
            ('interval',    NULL,            'interval', 'interval', NULL),
            ('bpchar',      NULL,            NULL,       NULL,      NULL),
            ('text',        NULL,            NULL,       NULL,      NULL),
            ('bytea',       NULL,            NULL,       NULL,      NULL),
            ('bit',         NULL,            NULL,       NULL,      NULL),
            ('varbit',      NULL,            NULL,       NULL,      NULL),
            ('uuid',        NULL,            NULL,       NULL,      NULL),
            ('enum',        'anyenum',       NULL,       NULL,      NULL),
            ('inet',        NULL,            NULL,       NULL,      NULL),
            ('macaddr',     NULL,            NULL,       NULL,      NULL),
            ('macaddr8',    NULL,            NULL,       NULL,      NULL),
            ('range',       'anyrange',      NULL,       NULL,      NULL),
            ('multirange',  'anymultirange', NULL,       NULL,      NULL)
        ) classes(name, declared, distance, distance_order, peers)
    LOOP
        EXECUTE format('CREATE FUNCTION brisk.%s_compress(internal) RETURNS internal ' || in_c,
                       class.name, format('brisk_%s_compress', class.name));
        EXECUTE format('CREATE FUNCTION brisk.key_consistent(internal, %s, int2, oid, internal) '
                       'RETURNS bool ' || in_c, class.type, 'brisk_key_consistent');
        members := ARRAY[
            format('FUNCTION 1 brisk.key_consistent(internal, %s, int2, oid, internal)', class.type),
            'FUNCTION 2 brisk.key_union(internal, internal)',
            format('FUNCTION 3 brisk.%s_compress(internal)', class.name),
            'FUNCTION 5 brisk.key_penalty(internal, internal, internal)',
            'FUNCTION 6 brisk.key_picksplit(internal, internal)',
            'FUNCTION 7 brisk.key_same(bytea, bytea, internal)',
            format('FUNCTION 11 (%1$s, %1$s) brisk.key_sortsupport(internal)', class.type),
            'STORAGE bytea'];
        -- A long multirange is stored as its hull, from which core could not give it back.
        IF class.name <> 'multirange' THEN
            members := members || 'FUNCTION 9 brisk.key_fetch(internal)'::text;
        END IF;

        members := members || ARRAY(
            SELECT format('OPERATOR %s pg_catalog.%s (%s, %s)', 17 + number, name, class.type, peer)
            FROM unnest('{=,<>,<,<=,>,>=}'::text[]) WITH ORDINALITY operators(name, number),
                 unnest(class.type || class.peers) peer);
        IF class.name = 'inet' THEN
            members := members || '{OPERATOR 3 &&, OPERATOR 24 <<, OPERATOR 25 <<=,
                                    OPERATOR 26 >>, OPERATOR 27 >>=}'::text[];
        ELSIF class.name IN ('range', 'multirange') THEN
            members := members || format('OPERATOR 16 @> (%s, anyelement)', class.type) || ARRAY(
                SELECT format('OPERATOR %s %s (%s, %s)', number, name, class.type, peer)
                FROM unnest('{<<,&<,&&,&>,>>,-|-,@>,<@}'::text[]) WITH ORDINALITY operators(name, number),
                     unnest('{anyrange,anymultirange}'::text[]) peer);
        END IF;

        IF class.distance IS NOT NULL THEN
            EXECUTE format('CREATE FUNCTION brisk.distance(%1$s, %1$s) RETURNS %2$s ' || in_c,
                           class.type, class.distance, 'brisk_distance');
            EXECUTE format('CREATE OPERATOR brisk.<-> (LEFTARG = %1$s, RIGHTARG = %1$s, '
                           'FUNCTION = brisk.distance, COMMUTATOR = OPERATOR(brisk.<->))', class.type);
            EXECUTE format('CREATE FUNCTION brisk.key_distance(internal, %s, int2, oid, internal) '
                           'RETURNS float8 ' || in_c, class.type, 'brisk_key_distance');
            members := members || ARRAY[
                format('OPERATOR 15 brisk.<-> FOR ORDER BY pg_catalog.%s_ops', class.distance_order),
                format('FUNCTION 8 brisk.key_distance(internal, %s, int2, oid, internal)', class.type)];
        END IF;

        FOREACH method IN ARRAY '{brisk_gist,gist}'::text[] LOOP
            EXECUTE format('CREATE OPERATOR CLASS brisk.%s_ops %s FOR TYPE %s USING %s AS %s',
                           class.name, CASE method WHEN 'brisk_gist' THEN 'DEFAULT' END,
                           class.type, method, array_to_string(members, ', '));
        END LOOP;
    END LOOP;

    -- These types use the operators of text and inet, but people look for a class by type name.
    FOREACH method IN ARRAY '{brisk_gist,gist}'::text[] LOOP
        EXECUTE format('CREATE OPERATOR CLASS brisk.varchar_ops FOR TYPE text USING %s '
                       'FAMILY brisk.text_ops AS STORAGE bytea', method);
        EXECUTE format('CREATE OPERATOR CLASS brisk.cidr_ops FOR TYPE inet USING %s '
                       'FAMILY brisk.inet_ops AS STORAGE bytea', method);
    END LOOP;
END
$install$;
