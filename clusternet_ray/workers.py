"""Sharing work among local processes, and the memory settings that suit them."""

import atexit
import gc
import multiprocessing
import os
import pickle
import tempfile
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

from clusternet_ray.errors import InputError

BATCH_ITEMS = 500
BATCH_BYTES = 8_000_000
MAX_WORKERS = 8  # each holds its own libraries, and the caller could not keep up with more
ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS", "POLARS_MAX_THREADS"], "1")


def collect_garbage_rarely() -> None:
    """For our own processes. The libraries bring a million objects, and each full collection visits them all."""
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)


@cache
def keep_freed_memory() -> None:
    """glibc hands freed memory back and faults it in again for the next batch, until it has seen a block this large."""
    bytes(32_000_000)


def granted_cpus() -> int:
    """The CPUs that an affinity mask, a container's limit or SLURM leaves to this process."""
    from joblib.externals import loky  # slow to import

    of_slurm = os.environ.get("SLURM_CPUS_PER_TASK") or os.environ.get("SLURM_CPUS_ON_NODE") or ""
    return min(loky.cpu_count(), int(of_slurm)) if of_slurm.isdecimal() else loky.cpu_count()


def in_batches[T](items: Iterable[T], size_in_bytes: Callable[[T], int], limit: float = BATCH_BYTES) -> list[list[T]]:
    """Consecutive batches, large enough to be worth sending to a worker and small enough to share the work evenly."""
    batches: list[list[T]] = []
    held = 0
    for item in items:
        if not batches or held >= limit or len(batches[-1]) >= BATCH_ITEMS:
            batches.append([])
            held = 0
        batches[-1].append(item)
        held += size_in_bytes(item)
    return batches


def in_workers[T, R](function: Callable[[T], R], jobs: Iterable[T]) -> Iterator[R]:
    """`map` in worker processes, which stay only a few jobs ahead of the caller, so that results do not pile up."""
    workers = min(granted_cpus(), MAX_WORKERS)
    if workers == 1 or multiprocessing.current_process().daemon:  # such a process may start no others
        yield from map(function, jobs)
        return
    pending: deque[Callable[[], R]] = deque()
    with worker_pool(workers) as submit:
        for job in jobs:
            pending.append(submit(partial(function, job)))
            if len(pending) > 2 * workers:
                yield pending.popleft()()
        while pending:
            yield pending.popleft()()


@contextmanager
def worker_pool[R](workers: int) -> Iterator[Callable[[Callable[[], R]], Callable[[], R]]]:
    """Yields a function that starts a job, and returns another that waits for its result.

    Unlike the standard library's, loky's processes need no main guard in the caller's script. Results come back as
    files, since the pool would wait for ever for the rest of a long message from a worker that has been killed.
    """
    from joblib.externals import loky  # slow to import

    def submit(job: Callable[[], R]) -> Callable[[], R]:
        futures.append(pool.submit(_run_to_file, job, Path(folder, str(len(futures)))))
        return partial(_collect, futures[-1])

    # loky replaces a worker that has grown by 300 MB, as importing torch does. No job is lost by that.
    warnings.filterwarnings("ignore", "A worker stopped while some jobs", UserWarning)
    futures: list[Future[Path]] = []
    pool = loky.ProcessPoolExecutor(workers, initializer=_start_worker, initargs=(os.getpid(),), env=ONE_THREAD)
    with tempfile.TemporaryDirectory(prefix="clusternet-") as folder:
        try:
            yield submit
        except loky.BrokenProcessPool as error:
            raise InputError("A worker died, most likely from lack of memory. Give fewer files at a time.") from error
        finally:
            pool.shutdown(kill_workers=not all(future.done() for future in futures))


def _run_to_file(job: Callable[[], object], path: Path) -> Path:
    with path.open("wb") as file:
        pickle.dump(job(), file, pickle.HIGHEST_PROTOCOL)
    return path


def _collect(future: Future[Path]) -> Any:
    path = future.result()
    with path.open("rb") as file:
        result = pickle.load(file)
    path.unlink()
    return result


def _start_worker(parent: int) -> None:
    def watch() -> None:
        """A worker would otherwise wait for ever once its parent has been killed."""
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    collect_garbage_rarely()
    keep_freed_memory()
    threading.Thread(target=watch, daemon=True).start()
