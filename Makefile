# Every target installs what it lacks. Variables:
#   PG=15..18        the server version; default: the installed one, else the distribution's
#   PG_CONFIG=...    for install: the server to install into
#   TEST=name        for test and test-core: only tests whose names contain this
#   SEED=n           for test, test-core and soak: draws other random values
#   UPGRADE_FROM=15  for test: also tests pg_upgrade from that version
#   POSTGIS=1        for test and bench: installs PostGIS, and includes what needs it
#   KILLS=n          for soak: how often a server process is killed
#   PART=names       for bench: only these parts
#   CASE=text        for bench: only the cliffs whose names contain this; * separates several texts
#   ROWS=n           for bench and demo: table size
#   ROUNDS=n         for bench and demo: how often each build is timed
#   CHART=file       for bench: where to write a chart, as SVG
export PG PG_CONFIG TEST SEED UPGRADE_FROM POSTGIS KILLS PART CASE ROWS ROUNDS CHART

.PHONY: demo test test-all test-core soak bench psql install package lint

demo test test-core bench psql install package lint:
	@scripts/run.sh $@

test-all:
	@for version in 15 16 17 18; do $(MAKE) --no-print-directory test PG=$$version || exit; done

soak:
	@RUST_TEST_NOCAPTURE=1 $(MAKE) --no-print-directory test TEST=soak KILLS=$(or $(KILLS),200)
