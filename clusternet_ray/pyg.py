"""Cluster graphs as PyTorch Geometric's `Data`, for people with models of their own."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch_geometric.data import Data

from clusternet_ray.cohort import read_one_each, sources_in_memory
from clusternet_ray.errors import raise_problems
from clusternet_ray.graphs import build_graphs
from clusternet_ray.samples import Sample
from clusternet_ray.training.recipe import Recipe, refuse_unknown


def to_pyg(samples: Sequence[Sample], seed: int = 0, **settings: Any) -> list[Data]:
    """One graph per sample and view, built with a space's settings such as `k=24` or `clustering="dbscan"`.

    `x` holds the unscaled features and `pos` the clusters' centres relative to the sample's mean. Edges are the
    paper's. `y` numbers the sorted labels, where there are labels.
    """
    refuse_unknown(settings)
    cohort = read_one_each(sources_in_memory(samples))
    cohort.settle_layout()
    raise_problems("The samples differ", cohort.problems)
    samples = cohort.samples
    graphs = build_graphs(samples, Recipe.from_values(settings | {"model": "hcf"}).graphs, seed)
    classes = sorted({sample.label for sample in samples if sample.label is not None})
    edges = np.stack(graphs.edges())
    edge_starts = edges[1].searchsorted(graphs.starts)
    found = []
    for graph in range(len(graphs)):
        sample = samples[graph // graphs.views]
        start, stop = graphs.starts[graph : graph + 2]
        found.append(
            Data(
                x=torch.tensor(graphs.features[start:stop]),
                pos=torch.tensor(graphs.centres[start:stop]),
                edge_index=torch.tensor(edges[:, edge_starts[graph] : edge_starts[graph + 1]] - start),
                y=None if sample.label is None else torch.tensor([classes.index(sample.label)]),
                name=sample.name,
            )
        )
    return found
