"""A cohort's runners on Ray Data: one for the user's files, and one for the study's copy of them.

A worker needs to see neither. Jobs and results travel as bytes, since they are no tables.
"""

import os
import pickle
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from clusternet_ray.cohort import Batch
from clusternet_ray.errors import InputError
from clusternet_ray.storage import read_stored
from clusternet_ray.study.compute.cluster import Cluster, Needs, avoiding
from clusternet_ray.workers import in_batches, in_workers

RETRIES = 2  # of a task whose worker dies; Ray Data's own number is infinite
CARRIED_BYTES = 400_000_000  # of localizations that are on their way to other machines at one time

Job = tuple[Any, Batch]  # see `Cohort.map`
Work = Callable[[Job], Any]
Stamps = dict[Path, tuple[int, int] | None]


def read_files(cluster: Cluster, work: Work, jobs: Sequence[Job]) -> Iterator[Any]:
    """Workers that see the files read them, and this machine reads the rest."""
    cluster.start()
    if cluster.is_embedded:
        yield from _spread(cluster, work, jobs)
        return
    seeing = cluster.on_nodes(_sees, dict.fromkeys(cluster.nodes, (_stamps(jobs[0]),)))
    if not any(seeing.values()):
        yield from in_workers(work, jobs)
        return
    blind = [node for node, sees in seeing.items() if not sees]
    results = _spread(cluster, partial(_if_seen, work), [(job, _stamps(job)) for job in jobs], blind)
    for job, result in zip(jobs, results, strict=True):
        yield work(job) if result is None else result


def read_shards(cluster: Cluster, work: Work, jobs: Sequence[Job]) -> Iterator[Any]:
    """On a cluster, the shards go to the workers through Ray's object store, a few hundred megabytes at a time."""
    cluster.start()
    if cluster.is_embedded:
        yield from _spread(cluster, work, jobs)
        return
    for some in in_batches(jobs, lambda job: sum(source.size_in_bytes() for _, source in job[1]), CARRIED_BYTES):
        yield from _spread(cluster, work, some, pack=_carried)


def _carried(job: Job) -> Job:
    function, batch = job
    return function, [(place, source._replace(content=read_stored(source.path))) for place, source in batch]


def _stamp(path: Path) -> tuple[int, int] | None:
    """Another file can lie at the same path on another machine."""
    try:
        status = path.stat()
    except OSError:
        return None
    return (status.st_size, status.st_mtime_ns) if os.access(path, os.R_OK) else None


def _stamps(job: Job) -> Stamps:
    return {path: _stamp(path) for _, source in job[1] for path in source.files}


def _sees(stamps: Stamps) -> bool:
    return all(stamp and _stamp(path) == stamp for path, stamp in stamps.items())


def _if_seen(work: Work, stamped: tuple[Job, Stamps]) -> Any:
    job, stamps = stamped
    return work(job) if _sees(stamps) else None


def _spread(
    cluster: Cluster,
    work: Callable[[Any], Any],
    jobs: Sequence[Any],
    last_resort: Collection[str] = (),
    pack: Callable[[Any], Any] = lambda job: job,
) -> Iterator[Any]:
    """`map` on Ray Data. Jobs that a node fails run again on the others. InputError and OSError pass as they are."""
    from ray import cloudpickle
    from ray.exceptions import RayError

    done = 0
    while done < len(jobs):
        known = cluster.faults
        try:
            parcels = (cloudpickle.dumps((cluster.needs, work, pack(job))) for job in jobs[done:])
            for result in _on_ray_data(cluster, parcels, last_resort):
                if isinstance(result, InputError | OSError):
                    raise result
                done += 1
                yield result
        except RayError, ImportError, InputError, OSError:
            if not cluster.has_new_fault(known):
                raise


def _on_ray_data(cluster: Cluster, parcels: Iterator[bytes], last_resort: Collection[str]) -> Iterator[Any]:
    import ray.data

    context = ray.data.DataContext.get_current().copy()
    context.enable_progress_bars = context.print_on_execution_start = False
    context.execution_options.verbose_progress = False
    context.execution_options.preserve_order = True  # results then wait in the object store, which can spill them
    context.execution_no_progress_timeout_s = -1  # the cluster may take long to get a node back
    warnings.filterwarnings("ignore", "`ray_remote_args` is deprecated")  # nothing else limits the retries
    rows = [{"job": parcel} for parcel in parcels]
    # While trials hold every CPU, tasks that reserved one would wait for ever. Else Ray limits them by the CPUs.
    cluster.is_needed = True
    selector, fallback = avoiding({*cluster.misfits, *last_resort}), avoiding(cluster.misfits)
    if cluster.is_busy:  # such tasks would also go to nodes without CPUs, which have not been examined
        here = ray.get_runtime_context().get_node_id()
        selector, fallback = ({"ray.io/node-id": f"in({','.join(own)})"} for own in (cluster.nodes or [here], [here]))
    present = max(1, sum(node.cpus for node in cluster.nodes.values())) if cluster.is_busy else len(rows)
    with ray.data.DataContext.current(context), _naming_deaths():
        dataset = ray.data.from_items(rows, override_num_blocks=len(rows)).map(
            _run,
            num_cpus=int(not cluster.is_busy),
            compute=ray.data.TaskPoolStrategy(size=min(present, cluster.resources.cpus or present)),
            max_retries=RETRIES,
            label_selector=selector or None,
            fallback_strategy=None if fallback == selector else [{"label_selector": fallback}],
        )
        del rows
        batches: Any = dataset.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0)
        for batch in batches:
            for result in batch["result"]:
                yield pickle.loads(result.as_buffer())


@contextmanager
def _naming_deaths() -> Iterator[None]:
    from ray import exceptions

    try:
        yield
    except (exceptions.WorkerCrashedError, exceptions.OutOfMemoryError, exceptions.NodeDiedError) as error:
        raise InputError(
            "A worker died repeatedly while preparing the data, most likely from lack of memory. Lower --cpus."
        ) from error


def _run(row: dict[str, bytes]) -> dict[str, bytes]:
    needs: Needs
    needs, work, job = pickle.loads(row["job"])
    try:
        lacking = needs.lacking()
        if lacking:
            raise OSError(f"A node {lacking[0]}")
        result = work(job)
    except (InputError, OSError) as error:
        result = error
    return {"result": pickle.dumps(result, pickle.HIGHEST_PROTOCOL)}
