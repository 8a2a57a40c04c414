"""The clustering methods that a space can name."""

from typing import Protocol

import numpy as np

from clusternet_ray.graphs.dbscan import Dbscan
from clusternet_ray.graphs.graphset import GraphSet
from clusternet_ray.graphs.kmeans import KMeans


class Clustering(Protocol):
    """A frozen dataclass of settings."""

    def __call__(self, points: np.ndarray, seed: int) -> np.ndarray:
        """The int32 cluster number of each of the centred (localizations, dimensions) points; -1 is noise."""

    def check_result(self, training: GraphSet) -> None:
        """Raise InputError, naming the setting to change, if there is nothing to learn from these graphs."""


CLUSTERINGS: dict[str, type[Clustering]] = {"kmeans": KMeans, "dbscan": Dbscan}
