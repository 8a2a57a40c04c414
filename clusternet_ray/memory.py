"""Memory management that suits many libraries and short-lived arrays."""

import atexit
import gc
from functools import cache


def collect_garbage_rarely() -> None:
    """For our own processes. The libraries bring a million objects, and each full collection visits them all."""
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)


@cache
def keep_freed_memory() -> None:
    """glibc hands freed memory back and faults it in again for the next batch, until it has seen a block this large."""
    bytes(32_000_000)
