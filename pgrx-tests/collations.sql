-- The collations that tests use. A server without ICU has the C library's English under every name.
DO $$
DECLARE
  has_icu bool := EXISTS (SELECT FROM pg_collation WHERE collprovider = 'i' AND collname = 'en-x-icu');
  name text;
  options text;
BEGIN
  EXECUTE format('CREATE COLLATION libc_english (provider = libc, locale = %L)',
    CASE getdatabaseencoding() WHEN 'UTF8' THEN 'en_US.UTF-8' ELSE 'en_US.ISO-8859-1' END);
  FOR name, options IN VALUES
    ('english', $q$locale = 'en'$q$),
    ('counting', $q$locale = 'und-u-kn'$q$),
    ('folding', $q$locale = 'und-u-ks-level2', deterministic = false$q$),
    ('blind', $q$locale = 'und-u-ks-level1', deterministic = false$q$)
  LOOP
    EXECUTE format('CREATE COLLATION %I %s', name,
      CASE WHEN has_icu THEN format('(provider = icu, %s)', options) ELSE 'FROM libc_english' END);
  END LOOP;
END $$;
