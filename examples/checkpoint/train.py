"""Data-parallel training that saves a checkpoint when it is told to stop, and resumes from it.

Usage: torchrun train.py FOLDER STEPS
"""

import os
import signal
import sys
import threading
from pathlib import Path

import torch
import torch.distributed as dist
from torch.distributed.elastic.multiprocessing.errors import record
from torch.nn.parallel import DistributedDataParallel

SAVE_EVERY = 1000  # steps, for a node that dies with no warning


def save(state, path):
    """A save that is cut short leaves the last checkpoint whole."""
    if dist.get_rank() == 0:
        with path.with_suffix(".partial").open("wb") as file:
            torch.save(state, file)
            file.flush()
            os.fsync(file.fileno())
        path.with_suffix(".partial").replace(path)
        print(f"saved step {state['step']}", flush=True)
    dist.barrier()  # Otherwise torchrun would see another rank exit, and stop rank 0.


@record  # It puts an exception at the end of torchrun's log, and so in status.lastFailure.
def main(path, steps):
    told_to_stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: told_to_stop.set())

    device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if torch.cuda.is_available() else "cpu")
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    model = DistributedDataParallel(torch.nn.Linear(16, 1).to(device))
    optimizer, done = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9), 0
    if path.exists():
        state = torch.load(path, map_location=device)
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
        done = state["step"]
    print(f"starting after step {done}", flush=True)

    for step in range(done + 1, steps + 1):
        torch.manual_seed(step * dist.get_world_size() + dist.get_rank())
        batch = torch.randn(32, 16, device=device)
        optimizer.zero_grad()
        (model(batch) - batch.sum(1, keepdim=True)).square().mean().backward()
        optimizer.step()

        # The signal reaches ranks at different times, or only some of them. All must stop at the same step.
        stopping = torch.tensor(int(told_to_stop.is_set()), device=device)
        dist.all_reduce(stopping, dist.ReduceOp.MAX)
        if stopping or step % SAVE_EVERY == 0 or step == steps:
            save({"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step}, path)
        if stopping and step < steps:
            sys.exit(128 + signal.SIGTERM)  # With 0, the work would count as done.
    dist.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]) / "checkpoint.pt", int(sys.argv[2]))
