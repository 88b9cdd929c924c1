# Every target installs what it lacks. Variables:
#   PG=15..18        the server version; default: the installed one, else the distribution's
#   PG_CONFIG=...    for install: the server to install into
#   TEST=name        for test and test-core: only tests whose names contain this
#   SEED=n           for test, test-core and soak: draws other random values
#   UPGRADE_FROM=15  for test: also tests pg_upgrade from that version
#   RELEASED=1       for test: also builds release 0.1.1, and opens a data directory that it has written
#   POSTGIS=1        for test and bench: installs PostGIS, and includes what needs it
#   NEIGHBOURS=1     for test: installs pgaudit, pg_repack and pg_partman, and tests beside them too
#   SANITIZE=1       for test-core: builds the server and the library with AddressSanitizer
#   KILLS=n          for soak: how often a server process is killed
#   POWER_CUTS=1     for test, test-core and soak: servers lose the kernel's cache; needs root
#   PART=names       for bench: only these parts, separated by commas
#   CASE=text        for bench: only the cliffs whose names contain this; * separates several texts, and | alternatives
#   ROWS=n           for bench and demo: table size
#   ROUNDS=n         for bench and demo: how often each measure is timed
#   RECORD=1         for bench: writes the results into docs, with the tables and the chart
#   CHART=file       for bench: where to write a chart, as SVG
export PG PG_CONFIG TEST SEED UPGRADE_FROM RELEASED POSTGIS NEIGHBOURS SANITIZE KILLS POWER_CUTS PART CASE ROWS ROUNDS RECORD CHART

.PHONY: demo test test-all test-core soak bench psql install package check lint

demo test test-core bench psql install package check lint:
	@scripts/run.sh $@

test-all:
	@for version in 15 16 17 18; do $(MAKE) --no-print-directory test PG=$$version || exit; done

soak:
	@RUST_TEST_NOCAPTURE=1 $(MAKE) --no-print-directory test TEST=soak$(if $(POWER_CUTS),::power) KILLS=$(or $(KILLS),200)
