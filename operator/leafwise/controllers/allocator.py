"""A setting of the C library's allocator."""

import ctypes
import platform

_M_ARENA_MAX = -8


def use_one_arena() -> None:
    """Call it before any thread starts. With glibc, each thread otherwise keeps the memory of the largest
    page or scrape that it has handled. Python's threads take turns, so they gain nothing by that."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
