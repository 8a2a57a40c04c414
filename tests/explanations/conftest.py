import numpy as np
import pytest
import torch

from clusternet_ray.classifier import Classifier
from clusternet_ray.explanations.explanation import explained_graph
from clusternet_ray.graphs import build_graphs
from clusternet_ray.samples import Sample
from clusternet_ray.training.fit import torch_threads
from clusternet_ray.training.recipe import Recipe

CLASSES = ["_CD4+", "$細胞$", "=1+1"]
DBSCAN = {"clustering": "dbscan", "eps": 5.0, "min_points": 3}


@pytest.fixture(autouse=True)
def one_thread():
    with torch_threads(1):
        yield


@pytest.fixture(scope="session")
def blobs():
    """Makes a sample in which DBSCAN finds one cluster per blob."""

    def make(count, seed=0, name="blobs", columns=None, dimensions=2, **fields):
        random = np.random.default_rng(seed)
        grid = np.divmod(np.arange(count), columns or int(np.ceil(np.sqrt(count))))
        centres = np.column_stack([*grid, np.zeros(count)])[:, :dimensions] * 100
        centres = centres + random.uniform(-35, 35, centres.shape)
        points = random.normal(np.repeat(centres, random.integers(5, 12, count), axis=0), 0.7)
        return Sample(name, points, **{"unit": "nm"} | fields)

    return make


@pytest.fixture(scope="session")
def untrained():
    """Makes a classifier whose random weights are large enough for every cluster to matter."""

    def make(sample, model="hcf", networks=1, **settings):
        recipe = Recipe.from_values(DBSCAN | {"model": model, "width": 12, "depth": 2} | settings)
        graphs, weights = build_graphs([sample], recipe.graphs, 0), {}
        for number in range(networks):
            torch.manual_seed(number)
            network = recipe.architecture.build(sample.layout, len(CLASSES))
            network.fit_scaling(graphs)
            torch.nn.init.normal_(network.head.weight, std=1.0)
            weights[f"fold-{number}"] = {name: value.numpy() for name, value in network.state_dict().items()}
        return Classifier(recipe, sample.layout, CLASSES, 0, weights)

    return make


@pytest.fixture(scope="session")
def network_and_graph(untrained):
    def make(sample, model="hcf", **settings):
        classifier = untrained(sample, model, **settings)
        return classifier.networks["fold-0"], explained_graph(classifier, sample)

    return make
