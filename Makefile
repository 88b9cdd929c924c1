# Every target installs what it lacks. Variables:
#   PG=15..18      the server version; default: the installed one, else the distribution's
#   PG_CONFIG=...  for install: the server to install into
#   TEST=name      for test: only tests whose names contain this
#   SEED=n         for test: draws other random values
#   PART=names     for bench: only these parts
#   ROWS=n         for bench and demo: table size
#   ROUNDS=n       for bench and demo: how often each build is timed
#   CHART=file     for bench: where to write a chart, as SVG
export PG PG_CONFIG TEST SEED PART ROWS ROUNDS CHART

.PHONY: demo test test-all bench psql install lint

demo test bench psql install lint:
	@scripts/run.sh $@

test-all:
	@for version in 15 16 17 18; do $(MAKE) --no-print-directory test PG=$$version || exit; done
