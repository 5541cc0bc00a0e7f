"""A synthetic confusion table for `leafwise diagnose`: `python -m benchmarks.diagnosis`.

Random jobs with one known cause each go through a real Prometheus, with noise, resets, NaNs and gaps.
A step is computing and then waiting. Causes are drawn down to mild ones, exporters go missing, and innocent
disks are sometimes busy. Choose thresholds on other seeds than the default, which the docs report.
"""

import argparse
import random
from collections import Counter
from dataclasses import replace

from tests.telemetry.exporters import LINE_RATE, SPELLINGS, Machine, history
from tests.telemetry.scenes import Scene, diagnosed
from tests.telemetry.servers import prometheus

CAUSES = ("NetworkBound", "StorageBound", "Straggler", "DegradedLink", "ComputeBound", "NotEnoughData")


def draw(cause: str, chance: random.Random) -> Scene:
    """NotEnoughData is a wait that no exporter can explain, or GPUs that are not measured."""
    between = chance.uniform
    wait = between(0, 0.15) if cause == "ComputeBound" else between(0.2, 0.7)
    peak_sm, peak_tensor, nccl_sm = between(0.75, 0.95), between(0.35, 0.7), between(0.03, 0.15)
    has_sm = chance.random() < 0.5

    def gpu(waiting: float, spins: bool) -> dict[str, float | None]:
        sm = peak_sm * (1 - waiting) + nccl_sm * waiting * spins
        utilisation = 0.99 if spins else 0.99 * (1 - waiting)
        return {
            "sm": sm if has_sm else None,
            "tensor": peak_tensor * (1 - waiting),
            "utilisation": utilisation,
        }

    spins = cause not in ("StorageBound", "NotEnoughData")
    machine = Machine(
        **gpu(wait, spins),
        nic=between(0.02, 0.3) * (1 - wait),  # Collectives that hide behind the computing.
        wait=10 ** between(3, 7),
        disk=between(0.8, 1) if chance.random() < 0.1 else between(0, 0.5),
        stall=between(0, 0.1),
    )
    if cause == "NetworkBound":
        return chance.choice(
            [
                Scene(replace(machine, nic=min(machine.nic + wait * between(0.6, 0.95), 0.95))),
                Scene(replace(machine, wait=wait * between(0.3, 1) / between(2e-9, 2e-8))),
                Scene(replace(machine, paused=wait * between(0.1, 0.8))),
                Scene(machine, uplink=(min(between(0.3, 0.8) + wait, 0.98), 0)),
                Scene(replace(machine, nic=0, tcp=3e9 * wait * between(0.3, 1))),
            ]
        )
    if cause == "StorageBound":
        busy = min(wait + between(0.2, 0.7), 1)
        return chance.choice(
            [
                Scene(replace(machine, disk=busy, stall=wait * between(0.5, 1))),
                Scene(replace(machine, storage_nic=busy * 0.95)),
            ]
        )
    if cause == "Straggler":
        throttled = {**gpu(0, True), "clock": 1980 * (1 - wait)}
        return Scene(machine, b1=chance.choice([{"first_gpu": throttled}, gpu(wait, False)]))
    if cause == "DegradedLink":
        signs = [{"errors": 10 ** between(-1.7, 2)}, {"flaps": between(0.003, 0.05)}, {"state": 1}]
        return Scene(machine, b1=chance.choice([*signs, {"rate": LINE_RATE / chance.choice([2, 4])}]))
    if cause == "NotEnoughData" and chance.random() < 0.4:
        return Scene(replace(machine, utilisation=None))
    return Scene(machine)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=2026)
    parser.add_argument("--cases", type=int, default=100, help="for each cause")
    options = parser.parse_args()
    chance = random.Random(options.seed)
    cases = [(cause, f"{cause}-{number}") for cause in CAUSES for number in range(options.cases)]
    past = (
        samples
        for cause, name in cases
        for samples in history(draw(cause, chance).series(chance.choice(SPELLINGS)), name, options.seed)
    )
    with prometheus(history=past) as url:
        table = Counter((cause, diagnosed(url, name)["verdict"]) for cause, name in cases)
    print(f"| cause | {' | '.join(CAUSES)} |\n| --- |{' ---: |' * len(CAUSES)}")
    for cause in CAUSES:
        print(f"| {cause} | {' | '.join(str(table[cause, verdict]) for verdict in CAUSES)} |")
    print(f"\n{sum(table[cause, cause] for cause in CAUSES)} of {len(cases)} are right.")


if __name__ == "__main__":
    main()
