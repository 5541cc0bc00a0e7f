"""A script that outlives its parent just long enough to clean up after it. See ``processes``."""

import os
import shutil
import signal
import sys
import time
from pathlib import Path


def main(folder: Path) -> None:
    sys.stdin.buffer.read()  # Nothing is ever written: this returns when the parent is gone.
    group = os.getpgrp()
    if os.fork():
        os.wait()
        return
    os.setsid()  # Step out of the group, to survive its end.
    os.killpg(group, signal.SIGKILL)
    for _ in range(50):  # A dying process can still add a file.
        shutil.rmtree(folder, ignore_errors=True)
        if not folder.exists():
            return
        time.sleep(0.1)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
