# The inputs are public, and none is part of this repository:
#   SELENE  topo/selene.compute.txt of github.com/Mellanox/ufm_sdk_3.0 at 3e96418e99 (BSD-3-Clause)
#   PHILLY  sia-simulator/traces/philly.csv of github.com/siasosp23/artifacts at aaf7a0de7b, which flattens
#           github.com/msr-fiddle/philly-traces (CC BY 4.0)
#   GENAI   the requests in each hour, as `hour,requests`, of cluster-trace-v2026-GenAI/lora_request_trace.csv
#           of github.com/alibaba/clusterdata at 7a6c496
GENAI ?=
SELENE ?=
PHILLY ?=
BENCH_WORKERS ?=
BENCH_ARGS ?=

.PHONY: bench

# Finished runs are kept in build/bench until the code or an input changes, so it can be interrupted.
bench: $(VENV)/.dev
	@test -f "$(SELENE)" -a -f "$(PHILLY)" -a -f "$(GENAI)" || { \
		echo "Run: make bench SELENE=selene.compute.txt PHILLY=philly.csv GENAI=requests.csv" >&2; sed -n 's/^# //p;6q' bench.mk >&2; exit 1; }
	$(BIN)/python -m benchmarks.simulation --selene "$(SELENE)" --philly "$(PHILLY)" --genai "$(GENAI)" \
		$(if $(BENCH_WORKERS),--workers $(BENCH_WORKERS)) $(BENCH_ARGS)
