"""A clustering and a model that the report knows only by what they say of themselves."""

from dataclasses import dataclass, replace
from pathlib import Path

import pytest

from clusternet_ray.graphs import CLUSTERINGS, Clustering
from clusternet_ray.models import MODELS, Architecture
from clusternet_ray.reporting.charts import clustering_figure
from clusternet_ray.reporting.methods import methods
from clusternet_ray.settings import LENGTH, setting
from clusternet_ray.study.results import Results
from clusternet_ray.study.tracking.runs import trial_settings
from clusternet_ray.training.recipe import Recipe

STORED = Path(__file__).parents[1] / "fixtures" / "format-1" / "study"


@dataclass(frozen=True)
class Tiles(Clustering):
    title = "square tiles"

    side: float = setting(10.0, "", unit=LENGTH)
    fewest: int = setting(3, "", unit="localizations")

    def __call__(self, points, seed):
        raise NotImplementedError


@dataclass(frozen=True)
class Pooling(Architecture):
    title = "plain pooling"

    def build(self, layout, classes):
        raise NotImplementedError


@pytest.fixture
def results(monkeypatch):
    monkeypatch.setitem(CLUSTERINGS.loaded, "tiles", Tiles)
    monkeypatch.setitem(MODELS.loaded, "pooling", Pooling)
    stored = Results.read(STORED)
    grid = [{"clustering": "tiles", "model": "pooling", "side": s, "fewest": n} for s in (10, 20, 30) for n in (3, 4)]
    trials = [replace(stored.best, number=n, values=Recipe.from_values(own).values()) for n, own in enumerate(grid, 1)]
    nested = replace(stored.nested, chosen=dict.fromkeys(stored.nested.chosen, trials[0]))
    return replace(stored, trials=trials, best=trials[0], splits=[nested])


def test_methods_describe_them(results):
    text = " ".join(methods(results, {"scale": "", "is_tested": False}, with_importance=True).paragraphs)
    assert "clustered with square tiles (side = 10 nm, fewest = 3), and" in text
    assert "classified by plain pooling. It was" in text
    assert not any(word in text for word in ("rotated", "torch-geometric", "LocNet"))


def test_two_varied_settings_get_a_heat_map(results):
    axes = clustering_figure(results, "tiles").axes[0]
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("side (nm)", "fewest (localizations)")
    assert axes.images[0].get_array().shape == (2, 3)
    assert clustering_figure(replace(results, trials=results.trials[:2]), "tiles") is None


def test_a_lone_trial_is_named_by_its_clustering_s_first_setting(results):
    assert trial_settings(results.best, []) == "model=pooling clustering=tiles side=10"
