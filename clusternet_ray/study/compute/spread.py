"""Run a function over the cluster with Ray Data."""

import pickle
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from clusternet_ray.errors import InputError
from clusternet_ray.study.compute.nodes import Needs

RETRIES = 2  # of a task whose worker dies; Ray Data's own number is infinite


def spread(
    function: Callable[..., Any],
    jobs: Mapping[int, tuple[Any, ...]],
    workers: int,
    needs: Needs,
    selector: dict[str, str],
    reserve_cpus: bool,
) -> Iterator[tuple[int, Any]]:
    """Yield each job's number and its result or InputError, in any order. An OSError, such as a full disk, is raised.

    While trials hold every CPU, tasks that reserved one would wait for ever.
    """
    import ray.data

    context = ray.data.DataContext.get_current().copy()
    context.enable_progress_bars = context.print_on_execution_start = False
    context.execution_options.verbose_progress = False
    rows = [{"number": number, "job": pickle.dumps((needs, function, job))} for number, job in jobs.items()]
    warnings.filterwarnings("ignore", "`ray_remote_args` is deprecated")  # nothing else limits the retries
    with ray.data.DataContext.current(context), _naming_deaths():
        dataset = ray.data.from_items(rows, override_num_blocks=min(len(rows), 16 * workers)).map(
            _run,
            num_cpus=int(reserve_cpus),
            compute=ray.data.TaskPoolStrategy(size=min(workers, len(rows))),
            max_retries=RETRIES,
            label_selector=selector or None,
        )
        batches: Any = dataset.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0)
        for batch in batches:
            for row in batch.to_pylist():
                if isinstance(result := pickle.loads(row["result"]), OSError):
                    raise result
                yield row["number"], result


@contextmanager
def _naming_deaths() -> Iterator[None]:
    from ray import exceptions

    try:
        yield
    except (exceptions.WorkerCrashedError, exceptions.OutOfMemoryError, exceptions.NodeDiedError) as error:
        raise InputError(
            "A worker died repeatedly while preparing the data, most likely from lack of memory. Lower --cpus."
        ) from error


def _run(row: dict[str, Any]) -> dict[str, Any]:
    """Jobs and results travel as bytes, since they are no tables. They never leave the cluster's memory."""
    needs, function, job = pickle.loads(row["job"])
    try:
        if lacking := needs.lacking():
            raise OSError(f"A node {lacking[0]}")
        result = function(*job)
    except (InputError, OSError) as error:
        result = error
    return {"number": row["number"], "result": pickle.dumps(result)}
