# Both inputs are public, and neither is part of this repository:
#   SELENE  topo/selene.compute.txt of github.com/Mellanox/ufm_sdk_3.0 at 3e96418e99 (BSD-3-Clause)
#   PHILLY  sia-simulator/traces/philly.csv of github.com/siasosp23/artifacts at aaf7a0de7b, which flattens
#           github.com/msr-fiddle/philly-traces (CC BY 4.0)
SELENE ?=
PHILLY ?=
BENCH_WORKERS ?= 1
BENCH_ARGS ?=

.PHONY: bench

# Finished runs are kept in build/bench until the code or an input changes, so it can be interrupted.
bench: $(VENV)/.dev
	@test -f "$(SELENE)" -a -f "$(PHILLY)" || { \
		echo "Run: make bench SELENE=selene.compute.txt PHILLY=philly.csv" >&2; sed -n 's/^# //p;4q' bench.mk >&2; exit 1; }
	$(BIN)/python -m benchmarks.simulation --selene "$(SELENE)" --philly "$(PHILLY)" --workers $(BENCH_WORKERS) $(BENCH_ARGS)
