"""umap-learn in a process of its own, which compiles and works while the caller does something else."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import numpy as np
from sklearn.neighbors import NearestNeighbors

from clusternet_ray.workers import worker_pool

NEIGHBOURS, MINIMUM_DISTANCE = 20, 0.5
FEWEST_POINTS = 4
SMALL_MAP = 2_000  # points, up to which the longer optimisation costs little


@contextmanager
def projecting(feature_sets: Sequence[np.ndarray], seed: int) -> Iterator[Callable[[], list[np.ndarray]]]:
    """Start the work, and yield a function that waits for each set's (points, 2) coordinates."""
    with worker_pool(1) as submit:
        yield submit(partial(_project_all, feature_sets, seed))


def _project_all(feature_sets: Sequence[np.ndarray], seed: int) -> list[np.ndarray]:
    from umap import UMAP  # takes seconds, and half a minute the first time, so only this process loads it

    warnings.filterwarnings("ignore", "precomputed_knn")  # only says that no further points can be added
    coordinates = []
    for features in feature_sets:
        neighbours = min(NEIGHBOURS, len(features) - 1)
        distances, nearest = NearestNeighbors(n_neighbors=neighbours).fit(features).kneighbors(features)
        mapper = UMAP(
            n_neighbors=neighbours,
            min_dist=MINIMUM_DISTANCE,
            n_epochs=500 if len(features) <= SMALL_MAP else 200,
            init="pca" if np.ptp(features, axis=0).any() else "random",
            precomputed_knn=(nearest.astype(np.int32), distances.astype(np.float32)),
            compatibility_layout=True,  # the algorithm that the paper used
            random_state=seed,
            n_jobs=1,
        )
        coordinates.append(mapper.fit_transform(features))
    return coordinates
