"""A script that installs conda-forge packages: ``fetch.py PREFIX CACHE SPEC...``. See ``programs``.

It has a process of its own because py-rattler may live in the cache folder rather than beside Leafwise, and
because a download in native threads cannot be interrupted otherwise.
"""

import asyncio
import os
import sys
from pathlib import Path

NOT_FOR_THIS_PLATFORM = 3


async def fetch(prefix: Path, cache: Path, specs: list[str]) -> int:
    import rattler
    from rattler.exceptions import SolverError

    try:
        records = await rattler.solve(
            ["conda-forge"],
            specs,
            gateway=rattler.Gateway(cache_dir=cache / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
    except SolverError as error:
        print(error)
        return NOT_FOR_THIS_PLATFORM
    for record in records:
        print(f"  {record.name.normalized} {record.version} ({(record.size or 0) / 1e6:.1f} MB)", flush=True)
    await rattler.install(records, prefix, cache_dir=cache / "packages", show_progress=False)
    return 0


if __name__ == "__main__":
    try:
        status = asyncio.run(fetch(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:]))
    except Exception as error:  # py-rattler's errors share no base class.
        print(f"{type(error).__name__}: {error}")
        status = 1
    sys.stdout.flush()
    os._exit(status)  # py-rattler's threads sometimes crash an interpreter that shuts down in the usual way.
