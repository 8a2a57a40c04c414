"""A methods section: the facts of what the study did, which templates/methods.txt puts into words."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version

import numpy as np

from clusternet_ray.graphs.build import KEPT_SHARE, MIN_CLUSTER_POINTS
from clusternet_ray.graphs.features import feature_names
from clusternet_ray.graphs.neighbourhoods import RINGS
from clusternet_ray.maps.projection import MINIMUM_DISTANCE, NEIGHBOURS
from clusternet_ray.models import MODELS
from clusternet_ray.readers.options import ReadOptions
from clusternet_ray.reporting.pages import templates
from clusternet_ray.settings import LENGTH, Value, Values, values_of, written
from clusternet_ray.stats.intervals import MAX_REPLICATES, VARIANCE_ABOVE, VARIANCE_BELOW, scoring_folds
from clusternet_ray.study.folder import Study, Trial, varied_settings
from clusternet_ray.study.results import Results
from clusternet_ray.study.summary import is_adaptive
from clusternet_ray.training.recipe import CHOICES, Recipe, applicable_settings
from clusternet_ray.version import __version__

REFERENCES = {
    "clusternet": "Umney O, Slaney H, Williams CJM, et al. ClusterNet: Classifying Single-Molecule Localization "
    "Microscopy Datasets with Graph-Based Deep Learning of Supracluster Structure. Small Science 5(12), e202500255 "
    "(2025). doi:10.1002/smsc.202500255",
    "tune": "Liaw R, Liang E, Nishihara R, Moritz P, Gonzalez JE, Stoica I. Tune: A Research Platform for Distributed "
    "Model Selection and Training. arXiv:1807.05118 (2018).",
    "optuna": "Akiba T, Sano S, Yanase T, Ohta T, Koyama M. Optuna: A Next-generation Hyperparameter Optimization "
    "Framework. Proceedings of KDD, 2623–2631 (2019). doi:10.1145/3292500.3330701",
    "umap": "McInnes L, Healy J, Melville J. UMAP: Uniform Manifold Approximation and Projection for Dimension "
    "Reduction. arXiv:1802.03426 (2018).",
    "subgraphx": "Yuan H, Yu H, Wang J, Li K, Ji S. On Explainability of Graph Neural Networks via Subgraph "
    "Explorations. International Conference on Machine Learning, 12241–12252 (2021).",
}


@dataclass(frozen=True)
class Methods:
    paragraphs: list[str]
    references: list[str]


@dataclass(frozen=True)
class _Search:
    trials: int
    varied: dict[str, list[Value]]
    samplers: list[str]  # empty where the study does not record them
    is_full_grid: bool
    pruning: bool
    incumbent: int | None


@dataclass(frozen=True)
class _Configuration:
    """A trial whose networks are behind the headline or the reserved set's score."""

    number: int
    folds: int  # how many it predicted
    recipe: Recipe
    settings: Values
    lengths: list[str]  # the settings that are in the data's unit
    like: int | None  # a trial of the same clustering and model that is described in full
    changes: Values  # from that trial


def methods(results: Results, what_differs: Mapping[str, object], with_importance: bool) -> Methods:
    study, trials = results.study, _summarised_trials(results)
    cited: list[str] = []

    def cite(key: str) -> str:
        if key not in cited:
            cited.append(key)
        return f"[{cited.index(key) + 1}]"

    environment, defaults = templates(), ReadOptions().to_json()
    environment.filters |= {"written": written, "values_of": values_of}
    blocks = len(np.unique(study.splits.blocks[results.nested.samples]))
    text = environment.get_template("methods.txt").render(
        cite=cite,
        what_differs=what_differs,
        study=study,
        summary=results.summary,
        options={name: value for name, value in study.reading.items() if value != defaults.get(name)},
        without_beads=not study.reading.get("keep_beads", True)
        and any("frames" in row.imaging for row in study.cohort.rows),
        reserved=int(study.splits.reserved.sum()),
        validation_percent=round(100 * _validation_share(study)),
        search=_search(results, trials),
        configurations=_configurations(results),
        features=feature_names(study.layout),
        rings=RINGS,
        fewest_points=MIN_CLUSTER_POINTS,
        most_localizations=max(row.localizations for row in study.cohort.usable),
        kept_percent=round(100 * KEPT_SHARE),
        bundles=MAX_REPLICATES if blocks > MAX_REPLICATES else None,
        variance_factors=(VARIANCE_BELOW, VARIANCE_ABOVE),
        by_fold=scoring_folds(results.nested.folds, results.labels, study.splits.blocks[results.nested.samples]).any(),
        shares_validation=_shares_validation(study),
        umap_neighbours=NEIGHBOURS,
        umap_distance=MINIMUM_DISTANCE,
        with_importance=with_importance,
        trained_with=_versions(trials, used_optuna=is_adaptive(results.summary)),
        version=__version__,
        umap_version=version("umap-learn"),
    )
    paragraphs = [" ".join(paragraph.split()) for paragraph in text.split("\n\n") if paragraph.strip()]
    return Methods(paragraphs, [REFERENCES[key] for key in cited])


def _summarised_trials(results: Results) -> list[Trial]:
    """Those that had ended when the scores were computed. A running sweep may have added more."""
    ended = sorted((trial for trial in results.trials if trial.state != "unfinished"), key=lambda trial: trial.ended)
    counts = results.summary["trials"]
    return ended[: counts["complete"] + counts["failed"] + counts["pruned"]]


def _validation_share(study: Study) -> float:
    folds = [study.splits.fold(number) for number in range(study.folds)]
    return float(np.mean([len(fold.validation) / (len(fold.validation) + len(fold.training)) for fold in folds]))


def _shares_validation(study: Study) -> bool:
    fold, blocks = study.splits.fold(0), study.splits.blocks
    return bool(np.isin(blocks[fold.validation], blocks[fold.training]).any())


def _search(results: Results, trials: Sequence[Trial]) -> _Search:
    search, tried = results.study.search, [trial.values for trial in trials]
    varied = {name: sorted({values[name] for values in tried if name in values}) for name in varied_settings(tried)}
    # Each pair of a clustering and a model has settings of its own, and so a grid of its own.
    branches = {_branch(values): values for values in tried}
    combinations = sum(
        math.prod(len(varied[name]) for name in values if name in varied and name not in CHOICES)
        for values in branches.values()
    )
    has_every_branch = len(branches) == math.prod(len(varied[name]) for name in CHOICES if name in varied)
    complete = [trial.number for trial in trials if trial.state == "complete"]
    return _Search(
        trials=len(trials),
        varied=varied,
        samplers=list(search.samplers),
        is_full_grid=has_every_branch and len(trials) == combinations,
        pruning=search.pruning or results.summary["trials"]["pruned"] > 0,
        incumbent=search.incumbent if search.incumbent in complete else None,
    )


def _configurations(results: Results) -> list[_Configuration]:
    """The one that predicted the most folds comes first."""
    folds = Counter(results.summary["fold_trials"])
    trials = {trial.number: trial for trial in results.trials if trial.number in folds or trial is results.best}
    in_full: dict[tuple[Value, ...], _Configuration] = {}
    found = []
    for number in sorted(trials, key=lambda number: (-folds[number], number)):
        recipe = Recipe.from_values(trials[number].values)
        values = recipe.values()
        like = in_full.get(_branch(values))
        configuration = _Configuration(
            number,
            folds[number],
            recipe,
            values,
            lengths=[name for name, rule in applicable_settings(values).items() if rule.unit == LENGTH],
            like=like.number if like else None,
            changes={name: value for name, value in values.items() if like and value != like.settings[name]},
        )
        in_full.setdefault(_branch(values), configuration)
        found.append(configuration)
    return found


def _branch(values: Values) -> tuple[Value, ...]:
    return tuple(values[name] for name in CHOICES)


def _versions(trials: Sequence[Trial], used_optuna: bool) -> dict[str, list[str]]:
    """Of the libraries that shaped the results. A study that was resumed after an upgrade has several of each."""
    # Every fold records the libraries of all our models, whichever it trained.
    unused = {library for model in MODELS.built_in.values() for library in model.libraries}
    unused.add("mlflow")
    if not used_optuna:
        unused.add("optuna")
    for trial in trials:
        unused -= set(MODELS[str(trial.values["model"])].libraries)
    found: dict[str, list[str]] = defaultdict(list)
    for fold in (fold for trial in trials for fold in trial.folds):
        for library, number in fold["versions"].items():
            if library not in unused and number not in found[library]:
                found[library].append(number)
    return dict(found)
